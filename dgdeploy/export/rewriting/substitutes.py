"""Operators that spectral models use and PyTorch's exporter or TensorRT lacks, written in operators that both have."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dgdeploy.export.rewriting.elementary import scan
from dgdeploy.export.rewriting.short_time import overlap_add

aten = torch.ops.aten


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    smallest = x.topk(k, dim, largest=False)
    return tuple(part.narrow(dim, k - 1, 1) if keepdim else part.select(dim, k - 1) for part in smallest)


def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    return _kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim)


def _first_extreme(extreme: Callable[..., Tensor]) -> Callable[..., Any]:
    """`argmax` or `argmin` of integers, for which ONNX Runtime has no CUDA kernel."""

    def position(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if x.is_floating_point():
            return NotImplemented
        return (x == extreme(x, () if dim is None else dim, keepdim=True)).float().argmax(dim, keepdim)

    return position


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.reciprocal() < 0)  # the reciprocal tells -0 from +0


def _copysign(x: Tensor, sign: Tensor) -> Tensor:
    size = x.abs().to(torch.result_type(x * 1.0, sign))
    return torch.where(_signbit(sign), -size, size)


def _cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64))
    return scan(x, dim, torch.mul)


def _complex_product(z: Tensor, dim: int, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    if not (dtype or z.dtype).is_complex:
        return NotImplemented
    last = _cumprod(z, dim, dtype=dtype).narrow(dim, z.shape[dim] - 1, 1)
    return last if keepdim else last.squeeze(dim)


def _complex_nan_to_num(z: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not z.is_complex():
        return NotImplemented
    return torch.complex(z.real.nan_to_num(*args, **kwargs), z.imag.nan_to_num(*args, **kwargs))


def _reinterpreted(x: Tensor, dtype: torch.dtype) -> Any:
    if x.is_complex() and dtype == x.dtype.to_real():
        return torch.view_as_real(x).flatten(-2)
    if dtype.is_complex and x.dtype == dtype.to_real():
        return torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return NotImplemented


def _floor_divide(x: Any, y: Any) -> Any:
    """The exporter fails on a number that is divided by a tensor."""
    return NotImplemented if isinstance(x, Tensor) else torch.full_like(y, x, dtype=torch.result_type(x, y)) // y


def _fold(
    x: Tensor, size: list[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Any:
    """The overlap-add of a hand-written inverse STFT, or of patches. TensorRT has no Col2Im."""
    if any(step != 1 for step in dilation):
        return NotImplemented
    counts = [(n + 2 * pad - k) // hop + 1 for n, pad, k, hop in zip(size, padding, kernel, stride, strict=True)]
    blocks = x.reshape(*x.shape[:-2], -1, *kernel, *counts)

    def joined(frames: Tensor, axis: int) -> Tensor:
        signal = overlap_add(frames, stride[axis])
        signal = F.pad(signal, (0, size[axis] + 2 * padding[axis] - signal.shape[-1]))
        return signal.narrow(-1, padding[axis], size[axis])

    return joined(joined(blocks.movedim(-3, -1), 1).transpose(-3, -1), 0).transpose(-2, -1).contiguous()


def _split(x: Tensor, size: Any, dim: int = 0) -> Any:
    """Undoes `cat([left, right])` along the batch. The exporter's form needs sizes that are static."""
    if isinstance(x.shape[dim], int):
        return NotImplemented
    pieces, start = [], 0
    while start < x.shape[dim]:
        pieces.append(aten.slice(x, dim, start, start + size if start + size < x.shape[dim] else None))
        start += size
    return pieces


def _global_pool(x: Tensor, size: list[int]) -> Any:
    """PyTorch's own form restrides a channels-last result, which exports as a Gather of every element."""
    return x.mean((-2, -1), keepdim=True) if list(size) == [1, 1] else NotImplemented


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    aten.adaptive_avg_pool2d.default: _global_pool,
    aten.argmax.default: _first_extreme(torch.amax),
    aten.argmin.default: _first_extreme(torch.amin),
    aten.col2im.default: _fold,
    aten.chunk.default: lambda x, count, dim=0: _split(x, (x.shape[dim] + count - 1) // count, dim),
    aten.copysign.Scalar: lambda x, sign: x.abs() * math.copysign(1, sign),
    aten.copysign.Tensor: _copysign,
    aten.cumprod.default: _cumprod,
    aten.floor_divide.default: _floor_divide,
    aten.kthvalue.default: _kthvalue,
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
    aten.median.dim: _median,
    aten.meshgrid.default: lambda tensors: torch.meshgrid(*tensors, indexing="ij"),
    aten.nan_to_num.default: _complex_nan_to_num,
    aten.prod.dim_int: _complex_product,
    aten.signbit.default: _signbit,
    aten.split.Tensor: _split,
    aten.view.dtype: _reinterpreted,
}
