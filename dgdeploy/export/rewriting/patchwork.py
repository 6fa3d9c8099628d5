"""Tensors that are zero but for a few blocks, such as the low modes that a neural operator writes back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch

from dgdeploy.export.rewriting.positions import narrow, runs
from dgdeploy.export.rewriting.values import Dense, Lazy, Value, as_pair, cast, concatenate, force, resized


@dataclass(frozen=True)
class Patch:
    value: Dense
    corner: tuple[int, ...]

    def extent(self, dim: int) -> tuple[int, int]:
        return self.corner[dim], self.corner[dim] + self.value.shape[dim]

    def shifted(self, dim: int, by: int) -> "Patch":
        return replace(self, corner=resized(self.corner, dim, self.corner[dim] + by))


class Patchwork(Lazy):
    """Blocks that do not overlap, and span every dynamic axis. A complex patchwork may hold real blocks."""

    def __init__(self, shape: Sequence[Any], dtype: torch.dtype, patches: Sequence[Patch] = ()) -> None:
        super().__init__(shape, dtype)
        self.patches = [patch for patch in patches if not _is_empty(patch.value)]

    @classmethod
    def of(cls, value: Value, dtype: torch.dtype) -> "Patchwork":
        patches = value.patches if isinstance(value, Patchwork) else [Patch(force(value), (0,) * len(value.shape))]
        return cls(value.shape, dtype, [replace(patch, value=cast(patch.value, dtype)) for patch in patches])

    @classmethod
    def joining(cls, values: Sequence[Value], dim: int, dtype: torch.dtype) -> "Patchwork":
        patches: list[Patch] = []
        size = 0
        for value in values:
            patches += [patch.shifted(dim, size) for patch in cls.of(value, dtype).patches]
            size += value.shape[dim]
        return cls(resized(values[0].shape, dim, size), dtype, patches)

    def take(self, dim: int, start: int, stop: int) -> "Patchwork":
        patches = []
        for patch in self.patches:
            first, last = patch.extent(dim)
            low, high = max(first, start), min(last, stop)
            if low < high:
                cropped = narrow(patch.value, dim, low - first, high - first)
                patches.append(Patch(cropped, resized(patch.corner, dim, low - start)))
        return Patchwork(resized(self.shape, dim, stop - start), self.dtype, patches)

    def compacted(self, dims: Sequence[int]) -> tuple[Dense, dict[int, tuple[int, ...]]]:
        """The tensor without its empty stretches along `dims`, and the positions that remain on each."""
        kept, positions = self, {}
        for dim in dims:
            positions[dim] = tuple(sorted({at for patch in self.patches for at in range(*patch.extent(dim))} or {0}))
            kept = Patchwork.joining([kept.take(dim, *run) for run in runs(positions[dim])], dim, self.dtype)
        return kept._assembled(), positions

    def compute(self) -> Dense:
        return as_pair(self._assembled()) if self.dtype.is_complex else self._assembled()

    def _assembled(self) -> Dense:
        if not self.patches:
            return torch.zeros(self.shape, dtype=self.dtype.to_real())
        for dim, size in enumerate(self.shape):
            if isinstance(size, int):
                cuts = sorted({0, size, *(edge for patch in self.patches for edge in patch.extent(dim))})
                if len(cuts) > 2:
                    return concatenate([self.take(dim, *strip)._assembled() for strip in pairwise(cuts)], dim)
        return self.patches[0].value


def _is_empty(value: Dense) -> bool:
    return any(isinstance(size, int) and size == 0 for size in value.shape)
