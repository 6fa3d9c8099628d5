"""Transforms, put off until it is known which of their bins are read, and whether half of them will do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dgdeploy.export.lowerings.base import Axis, Lowering, Transform
from dgdeploy.export.rewriting import arithmetic, elementary
from dgdeploy.export.rewriting.empty_bins import transform_without_noise
from dgdeploy.export.rewriting.patchwork import Patchwork
from dgdeploy.export.rewriting.positions import mirror, narrow
from dgdeploy.export.rewriting.values import Dense, Lazy, Pair, UnsupportedError, Value, force, is_complex, resized


class Pending(Lazy):
    """A transform's result. Slicing or shifting it only changes the bins that will be asked for."""

    def __init__(self, signal: Dense, transform: Transform, lowering: Lowering, fill: float | None) -> None:
        shape = tuple(signal.shape)
        for axis in transform.axes:
            shape = resized(shape, axis.dim, len(axis.outputs))
        super().__init__(shape, signal.dtype.to_real() if transform.real_output else signal.dtype.to_complex())
        self.signal, self.transform, self.lowering = signal, transform, lowering
        self.fill = fill  # for the bins that hold only noise, or None to leave them

    def bins(self, dim: int) -> Sequence[int] | None:
        """None for an axis that is not transformed."""
        return next((axis.outputs for axis in self.transform.axes if axis.dim == dim), None)

    def with_bins(self, dim: int, bins: Sequence[int]) -> "Pending":
        axes = tuple(replace(axis, outputs=tuple(bins)) if axis.dim == dim else axis for axis in self.transform.axes)
        other = Pending(self.signal, replace(self.transform, axes=axes), self.lowering, self.fill)
        other.origin = self.origin
        return other

    def continues(self, other: Value, dim: int) -> bool:
        """Whether `other` is the same transform of the same signal, but for its bins along `dim`."""
        if not isinstance(other, Pending) or other.signal is not self.signal or self.bins(dim) is None:
            return False
        return other.with_bins(dim, ()).transform == self.with_bins(dim, ()).transform

    def compute(self) -> Dense:
        if self.fill is None:
            return self.lowering.transform(self.signal, self.transform)
        axes = self.transform.axes
        led = tuple(replace(axis, outputs=(0, *axis.outputs)) if axis.outputs[0] else axis for axis in axes)
        result = transform_without_noise(self.signal, replace(self.transform, axes=led), self.lowering, self.fill)
        for axis in axes:
            if axis.outputs[0]:
                result = narrow(result, axis.dim, 1, len(axis.outputs) + 1)
        return result


class Half(Lazy):
    """A tensor with X[-k] = conj(X[k]) over `dims`, held as its first half along the last of them."""

    def __init__(self, half: Value, dims: tuple[int, ...], length: int) -> None:
        super().__init__(resized(half.shape, dims[-1], length), half.dtype)
        self.half, self.dims, self.length = half, dims, length

    def compute(self) -> Dense:
        return mirror(force(self.half), self.dims, self.length)


class Phase(Lazy):
    """`angle(z)`, or `1j * angle(z)`. If it only goes back into a complex number, no angle is ever computed."""

    def __init__(self, z: Value, *, imaginary: bool = False) -> None:
        super().__init__(z.shape, z.dtype if imaginary else z.dtype.to_real())
        self.z = z

    def compute(self) -> Dense:
        z = force(self.z)
        # A real signal's self-conjugate bins have a phase of pi, whichever zero a runtime's matrix product gives.
        from_real = isinstance(self.z, Pending) and isinstance(self.z.signal, Tensor) and not self.z.transform.inverse
        angle = elementary.atan2(z.imag, z.real, signed_zero=not from_real)
        return arithmetic.pair(None, angle) if self.dtype.is_complex else angle


def as_half(value: Any) -> Half | None:
    if isinstance(value, Pending) and isinstance(value.signal, Tensor) and not value.transform.real_output:
        axes = value.transform.axes
        if all(axis.outputs == tuple(range(axis.length)) for axis in axes):
            half = value.with_bins(axes[-1].dim, range(axes[-1].length // 2 + 1))
            return Half(half, tuple(axis.dim for axis in axes), axes[-1].length)
    return value if isinstance(value, Half) else None


def on_halves(function: Callable[..., Dense], operands: Sequence[Any]) -> Half | None:
    """Apply a pointwise function that commutes with conjugation to half of each operand, if they all allow it."""
    halves = [as_half(operand) for operand in operands]
    first = next(filter(None, halves), None)
    if first is None:
        return None
    for operand, half in zip(operands, halves, strict=True):
        if half is None and not _is_uniform(operand, first.dims):
            return None
        if half and (half.dims != first.dims or any(half.shape[dim] != first.shape[dim] for dim in first.dims)):
            return None
    arguments = [half.half if half else operand for operand, half in zip(operands, halves, strict=True)]
    return Half(function(*force(arguments)), first.dims, first.length)


def _is_uniform(operand: Any, dims: Sequence[int]) -> bool:
    """Whether it is real, and the same in every bin."""
    shape = getattr(operand, "shape", ())
    sizes = [shape[dim] for dim in dims if -dim <= len(shape)]
    return not is_complex(operand) and all(isinstance(size, int) and size == 1 for size in sizes)


def begin_transform(
    lowering: Lowering, fill: float | None, name: str, signal: Value, dims: Sequence[int], norm: int, last: Any
) -> Value:
    """ATen's three transforms. `last` is `onesided` for r2c, `forward` for c2c, and the output's length for c2r."""
    dims = [dim % len(signal.shape) - len(signal.shape) for dim in dims]
    if not dims:
        return signal
    lengths = {dim: signal.shape[dim] for dim in dims} | ({dims[-1]: last} if name == "_fft_c2r" else {})
    if not all(isinstance(length, int) for length in lengths.values()):
        raise UnsupportedError("transforms an axis whose size is dynamic, and a transform's length must be static")
    scale = math.prod(lengths.values()) ** (-norm / 2)
    one_sided = name == "_fft_c2r" or (name == "_fft_r2c" and last)
    dims = [*sorted(dims[:-1]), dims[-1]] if one_sided else sorted(dims)

    def pending(source: Value, *, inverse: bool, real_output: bool) -> Pending:
        if isinstance(source, Patchwork):
            dense, inputs = source.compacted(dims)
        else:
            dense, inputs = force(source), {dim: tuple(range(source.shape[dim])) for dim in dims}
        axes = tuple(Axis(dim, lengths[dim], inputs[dim], tuple(range(lengths[dim]))) for dim in dims)
        return Pending(dense, Transform(axes, inverse, scale, real_output), lowering, fill)

    if name == "_fft_c2r":
        return pending(signal, inverse=True, real_output=True)
    if name == "_fft_r2c":
        whole = pending(signal, inverse=False, real_output=False)
        return whole.with_bins(dims[-1], range(lengths[dims[-1]] // 2 + 1)) if one_sided else whole
    if (half := as_half(signal)) and half.dims == tuple(dims):  # then the result is real
        source = force(half.half)
        source = source.conj() if last and isinstance(source, Pair) else source
        return Patchwork.of(
            pending(source, inverse=True, real_output=True), torch.promote_types(signal.dtype, torch.cfloat)
        )
    return pending(signal, inverse=not last, real_output=False)
