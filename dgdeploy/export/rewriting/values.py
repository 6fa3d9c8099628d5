"""What stands for a tensor while a program is rewritten: itself, a pair of real tensors, or work put off."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from dgdeploy.export.origins import current_origin, tracing_from

Shape = tuple[Any, ...]  # ints, and a torch.SymInt where the size depends on the batch


class UnsupportedError(Exception):
    """An operator has no rewriting. The interpreter adds its name and its place in the user's code."""


@dataclass(frozen=True, eq=False)
class Pair:
    """A complex tensor. Separate parts keep every operator contiguous, and let an unused part be dropped."""

    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return tuple(self.real.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.real.dtype.to_complex()

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pair":
        return Pair(function(self.real), function(self.imag))

    def conj(self) -> "Pair":
        return Pair(self.real, -self.imag)


class Lazy(ABC):
    """A value that is not computed until it must be, since what reads it may need only a part."""

    def __init__(self, shape: Sequence[Any], dtype: torch.dtype) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype = dtype
        self.origin = current_origin()
        self.computed: Dense | None = None

    @abstractmethod
    def compute(self) -> "Dense": ...


Dense = Tensor | Pair
Value = Tensor | Pair | Lazy


def force(value: Any) -> Any:
    """Compute a lazy value, once, on behalf of the operator that made it. Looks inside lists."""
    if isinstance(value, list | tuple):
        return [force(item) for item in value]
    if not isinstance(value, Lazy):
        return value
    if value.computed is None:
        with tracing_from(value.origin):
            value.computed = value.compute()
    return value.computed


def is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_complex, value))
    dtype = value if isinstance(value, torch.dtype) else getattr(value, "dtype", None)
    return isinstance(value, complex) or (dtype is not None and dtype.is_complex)


def each_part(value: Dense, function: Callable[[Tensor], Tensor]) -> Dense:
    return value.map(function) if isinstance(value, Pair) else function(value)


def as_pair(value: Dense) -> Pair:
    return value if isinstance(value, Pair) else Pair(value, torch.zeros_like(value))


def cast(value: Dense, dtype: torch.dtype) -> Dense:
    """As `Tensor.to`, but that a real value stays real."""
    if isinstance(value, Pair) and not dtype.is_complex:
        value = (value.real != 0) | (value.imag != 0) if dtype == torch.bool else value.real
    return each_part(value, lambda part: part if part.dtype == dtype.to_real() else part.to(dtype.to_real()))


def same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes agree at every batch size. A plain `==` would fix the batch to find out."""
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in zip(first, second, strict=True))


def resized(shape: Sequence[Any], dim: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[dim] = size
    return tuple(sizes)


def concatenate(values: Sequence[Dense], dim: int) -> Dense:
    if len(values) == 1:
        return values[0]
    if all(isinstance(value, Tensor) for value in values):
        return torch.cat(values, dim)  # type: ignore[arg-type]
    pairs = [as_pair(value) for value in values]
    return Pair(torch.cat([pair.real for pair in pairs], dim), torch.cat([pair.imag for pair in pairs], dim))


def constant(array: np.ndarray, like: Dense) -> Any:
    """A table that was computed in float64, rounded once to the precision of `like`."""
    if np.iscomplexobj(array):
        return Pair(constant(array.real, like), constant(array.imag, like))
    return torch.from_numpy(np.array(array, dtype=str(like.dtype.to_real()).removeprefix("torch."), order="C"))
