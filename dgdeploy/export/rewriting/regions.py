"""Slices, shifts, padding and slice assignment, all as `take` and `join`, which lazy values absorb."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from dgdeploy.export.rewriting.patchwork import Patchwork
from dgdeploy.export.rewriting.positions import narrow
from dgdeploy.export.rewriting.spectra import Pending
from dgdeploy.export.rewriting.values import Lazy, Value, cast, concatenate, each_part, force, resized, same_shape


def take(value: Value, dim: int, start: int, stop: int) -> Value:
    dim = _from_the_end(dim, value)
    if (start, stop) == (0, value.shape[dim]):
        return value
    if isinstance(value, Patchwork):
        return value.take(dim, start, stop)
    if isinstance(value, Pending) and value.computed is None and (bins := value.bins(dim)):
        return value.with_bins(dim, bins[start:stop])
    return narrow(force(value), dim, start, stop)


def join(values: Sequence[Value], dim: int) -> Value:
    first, dim = values[0], _from_the_end(dim, values[0])
    if len(values) == 1:
        return first
    if isinstance(first, Pending) and all(first.continues(value, dim) for value in values):
        return first.with_bins(dim, [at for value in values for at in value.bins(dim)])  # type: ignore[union-attr]
    dtype = reduce(torch.promote_types, [value.dtype for value in values])
    if any(isinstance(value, Patchwork) for value in values):
        return Patchwork.joining(values, dim, dtype)
    return concatenate([cast(force(value), dtype) for value in values], dim)


# What follows has the signature of an ATen operator, and returns None to leave a case to the general rules.


def slice_(value: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value | None:
    if _is_whole(value.shape[dim], start, end, step):
        return value
    bounds = _bounds(value.shape[dim], start, end, step)
    return take(value, dim, *bounds) if bounds else None


def slice_scatter(base: Value, src: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    if _is_whole(base.shape[dim], start, end, step):
        return copy(base, src)
    if not (bounds := _bounds(base.shape[dim], start, end, step)):
        return None
    before = [take(base, dim, 0, bounds[0])] if bounds[0] else []
    after = [take(base, dim, bounds[1], base.shape[dim])] if bounds[1] < base.shape[dim] else []
    return join([*before, _converted(src, base.dtype), *after], dim)


def select_scatter(base: Value, src: Value, dim: int, index: Any) -> Value | None:
    if not isinstance(index, int):
        return None
    return slice_scatter(base, each_part(force(src), lambda part: part.unsqueeze(dim)), dim, index, index + 1 or None)


def copy(target: Value, src: Value, non_blocking: bool = False) -> Value:
    src = _converted(src, target.dtype)
    return src if same_shape(src.shape, target.shape) else each_part(force(src), lambda part: part.expand(target.shape))


def cat(values: Sequence[Value], dim: int = 0) -> Value | None:
    alike = all(len(value.shape) == len(values[0].shape) for value in values)
    if alike and any(isinstance(value, Lazy) for value in values) and _are_static(*(v.shape[dim] for v in values)):
        return join(values, dim)
    return None


def roll(value: Value, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Value | None:
    if not dims:
        return None
    for shift, dim in zip(shifts, dims, strict=True):
        size = value.shape[dim]
        if not _are_static(shift, size):  # fftshift without `dim` shifts the batch too
            index = (torch.arange(size) + (size - shift)) % torch.full((), size)
            value = each_part(force(value), partial(torch.index_select, dim=dim, index=index))
        elif cut := -shift % size:
            value = join([take(value, dim, cut, size), take(value, dim, 0, cut)], dim)
    return value


def constant_pad(signal: Value, pad: Sequence[Any], value: Any = 0) -> Value | None:
    widths = {-1 - index: pad[2 * index : 2 * index + 2] for index in range(len(pad) // 2)}
    if value != 0 or not _are_static(*pad) or min(pad, default=0) < 0:
        return None
    if not _are_static(*(signal.shape[dim] for dim, sides in widths.items() if any(sides))):
        return None
    for dim, sides in widths.items():
        if any(sides):
            before, after = (Patchwork(resized(signal.shape, dim, width), signal.dtype) for width in sides)
            signal = join([before, signal, after], dim)
    return signal


def _converted(value: Value, dtype: torch.dtype) -> Value:
    if value.dtype == dtype:
        return value
    return Patchwork.of(value, dtype) if dtype.is_complex else cast(force(value), dtype)


def _from_the_end(dim: int, value: Value) -> int:
    return dim if dim < 0 else dim - len(value.shape)


def _are_static(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _is_whole(size: Any, start: Any, end: Any, step: int) -> bool:
    to_the_end = end is None or (isinstance(end, int) and end >= 2**62) or statically_known_true(end >= size)
    return step == 1 and (start is None or statically_known_true(start == 0)) and to_the_end


def _bounds(size: Any, start: Any, end: Any, step: int) -> tuple[int, int] | None:
    """None unless the slice is static, contiguous and not empty."""
    if step != 1 or not _are_static(size, *(edge for edge in (start, end) if edge is not None)):
        return None
    low, high, _ = slice(start, end).indices(size)
    return (low, high) if low < high else None
