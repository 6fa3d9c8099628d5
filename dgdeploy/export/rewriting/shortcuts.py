"""What an operator can do without computing its lazy operands. A shortcut returns None where it does not apply."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgdeploy.export.rewriting import arithmetic, regions
from dgdeploy.export.rewriting.patchwork import Patchwork
from dgdeploy.export.rewriting.spectra import Half, Phase, on_halves
from dgdeploy.export.rewriting.values import Lazy, Pair, Value, each_part, force, is_complex

ZEROS = frozenset({"zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty"})
# Pointwise operators with f(conj(z)) = conj(f(z)), which keep the symmetry of a real signal's spectrum.
SYMMETRIC = frozenset({"add", "sub", "rsub", "mul", "div", "neg", "reciprocal", "abs", "sgn", "_conj", "exp", "where"})


class Stacked(Lazy):
    """The parts of `z` along a new axis, which is often taken apart again at once, or moved."""

    def __init__(self, z: Value, dim: int) -> None:
        self.z, self.dim = z, dim % (len(z.shape) + 1)
        super().__init__((*z.shape[: self.dim], 2, *z.shape[self.dim :]), z.dtype.to_real())

    def compute(self) -> Tensor:
        return torch.stack([force(self.z).real, force(self.z).imag], self.dim)


def _stack(values: Sequence[Value], dim: int = 0) -> Value | None:
    if len(values) == 2 and values[0].dtype == values[1].dtype == torch.float32:
        return Stacked(Pair(*force(values)), dim)
    return None


def _permute(value: Value, order: Sequence[int]) -> Value | None:
    if not isinstance(value, Stacked):
        return None
    order = [dim % len(order) for dim in order]
    others = [dim - (dim > value.dim) for dim in order if dim != value.dim]
    return Stacked(force(value.z).map(lambda part: part.permute(others)), order.index(value.dim))


def _select(value: Value, dim: int, index: Any) -> Value | None:
    if isinstance(value, Stacked) and dim % len(value.shape) == value.dim and isinstance(index, int):
        return force(value.z).imag if index % 2 else _real_part(value.z)
    return None


def _real_part(z: Value) -> Value:
    return Half(force(z.half).real, z.dims, z.length) if isinstance(z, Half) else force(z).real


def _view_as_complex(value: Value) -> Value | None:
    return value.z if isinstance(value, Stacked) and value.dim == len(value.z.shape) else None


def _to_copy(value: Value, dtype: torch.dtype | None = None, **_: Any) -> Value | None:
    if dtype in (None, value.dtype):
        return value
    return Patchwork.of(value, dtype) if dtype and dtype.is_complex else None


def _angle(value: Value) -> Value:
    if is_complex(value):
        return Phase(value)
    return (force(value) < 0).to(value.dtype if value.dtype.is_floating_point else torch.float32) * torch.pi


def _is_phase(value: Any, *, imaginary: bool = False) -> bool:
    return isinstance(value, Phase) and value.dtype.is_complex == imaginary


def _with_phase(amplitude: Any, phase: Phase) -> Value:
    operands = [amplitude, phase.z]
    return on_halves(arithmetic.with_phase_of, operands) or arithmetic.with_phase_of(*force(operands))


def _mul(first: Any, second: Any) -> Value | None:
    imaginary_unit = isinstance(second, complex) and second == 1j
    return Phase(first.z, imaginary=True) if imaginary_unit and _is_phase(first) else None


def _same(value: Value, **_: Any) -> Value:
    return value


SHORTCUTS: dict[str, Callable[..., Any]] = {
    "sym_size": lambda value, dim: value.shape[dim],
    "sym_numel": lambda value: torch.Size(value.shape).numel(),
    "alias": _same,
    "clone": _same,
    "detach": _same,
    "_neg_view": lambda value: each_part(force(value), torch.neg),
    "_to_copy": _to_copy,
    "copy": regions.copy,
    "slice": regions.slice_,
    "slice_scatter": regions.slice_scatter,
    "select_scatter": regions.select_scatter,
    "cat": regions.cat,
    "roll": regions.roll,
    "constant_pad_nd": regions.constant_pad,
    "view_as_real": lambda z: Stacked(z, -1),
    "view_as_complex": _view_as_complex,
    "stack": _stack,
    "permute": _permute,
    "select": _select,
    "angle": _angle,
    "mul": _mul,
    "polar": lambda amplitude, phase: _with_phase(amplitude, phase) if _is_phase(phase) else None,
    "exp": lambda value: _with_phase(1.0, value) if _is_phase(value, imaginary=True) else None,
    "cos": lambda value: _real_part(_with_phase(1.0, value)) if _is_phase(value) else None,
    "sin": lambda value: force(_with_phase(1.0, value)).imag if _is_phase(value) else None,
}


def zeros(name: str, args: Sequence[Any], dtype: torch.dtype) -> Patchwork:
    return Patchwork(args[0].shape if name.endswith("_like") else args[-1], dtype)


def keeps_symmetry(op: Any, operands: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether `op` may be applied to half of each spectrum. On real values, any pointwise operator may."""
    if is_complex(list(options.values())):
        return False
    return op.overloadpacket.__name__ in SYMMETRIC or (torch.Tag.pointwise in op.tags and not is_complex(operands))
