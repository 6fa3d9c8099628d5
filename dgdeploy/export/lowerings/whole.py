"""The shared part of lowerings that call an FFT kernel, which takes whole signals in the layout of cuFFT."""

from abc import abstractmethod
from typing import Literal

import torch
from torch import Tensor

from dgdeploy.export.lowerings.base import Axis, Lowering, Transform
from dgdeploy.export.rewriting.positions import mirror, narrow, pick, place
from dgdeploy.export.rewriting.values import Dense, Pair, as_pair, cast, each_part

Kind = Literal["Rfft", "Irfft", "Fft", "Ifft"]


class WholeTransforms(Lowering):
    @abstractmethod
    def kernel(self, kind: Kind, signals: Tensor, lengths: list[int]) -> Tensor:
        """An unscaled FP32 transform of (count, *lengths). Complex data has a last axis of 2.

        What `Rfft` returns and `Irfft` takes is cut to `length // 2 + 1` on the last transformed axis.
        """

    def transform(self, signal: Dense, transform: Transform) -> Dense:
        axes, last = transform.axes, transform.axes[-1]
        dims, lengths, half = [axis.dim for axis in axes], [axis.length for axis in axes], last.length // 2 + 1
        result = cast(signal, torch.complex64)
        for axis in axes:
            size = max(half, max(axis.inputs) + 1) if transform.real_output and axis is last else axis.length
            result = place(result, axis.dim, axis.inputs, size)

        if transform.real_output:
            result = self._on_trailing_axes("Irfft", as_pair(narrow(result, last.dim, 0, half)), dims, lengths)
        elif isinstance(result, Pair):
            result = self._on_trailing_axes("Ifft" if transform.inverse else "Fft", result, dims, lengths)
        else:
            result = self._on_trailing_axes("Rfft", result, dims, lengths)
            result = as_pair(result).conj() if transform.inverse else result
            if max(last.outputs) >= half:
                result = mirror(result, dims, last.length)

        for axis in axes:
            result = pick(result, axis.dim, axis.outputs)
        if transform.scale != 1:
            result = each_part(result, lambda part: part * transform.scale)
        return cast(result, signal.dtype.to_complex())

    def _on_trailing_axes(self, kind: Kind, signal: Dense, dims: list[int], lengths: list[int]) -> Dense:
        trailing = list(range(-len(dims), 0))
        moved = signal if dims == trailing else each_part(signal, lambda part: part.movedim(dims, trailing))
        leading, sizes = moved.shape[: -len(dims)], moved.shape[-len(dims) :]
        output = self.kernel(kind, interleaved(each_part(moved, lambda part: part.reshape(-1, *sizes))), lengths)
        result = output if kind == "Irfft" else separated(output)
        result = each_part(result, lambda part: part.reshape(*leading, *part.shape[1:]))
        return result if dims == trailing else each_part(result, lambda part: part.movedim(trailing, dims))


def interleaved(value: Dense) -> Tensor:
    return torch.stack([value.real, value.imag], -1) if isinstance(value, Pair) else value


def separated(tensor: Tensor) -> Pair:
    return Pair(tensor.select(-1, 0), tensor.select(-1, 1))


def sides_of(kind: Kind, lengths: list[int]) -> tuple[list[int], list[int]]:
    """The sizes of a kernel's transformed axes, in its input and in its output."""
    halved = [*lengths[:-1], lengths[-1] // 2 + 1]
    return halved if kind == "Irfft" else lengths, halved if kind == "Rfft" else lengths


def kernel_transform(kind: Kind, lengths: list[int]) -> Transform:
    """What a kernel computes."""
    axes = tuple(
        Axis(index - len(lengths), length, tuple(range(inputs)), tuple(range(outputs)))
        for index, (length, inputs, outputs) in enumerate(zip(lengths, *sides_of(kind, lengths), strict=True))
    )
    return Transform(axes, inverse=kind in ("Irfft", "Ifft"), scale=1.0, real_output=kind == "Irfft")
