"""Decoded training images, and the order in which they are used."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch

from dgdeploy.data.pixels import load_many
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing, versions_of
from dgdeploy.progress import progress
from dgdeploy.training.recipe import Recipe

log = logging.getLogger(__name__)


class ImageStore:
    """Decodes every image once, up front, so that a bad file shows now. Keeps as many in memory as the budget holds."""

    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing, budget_bytes: float, name: str) -> None:
        self._preprocessing = preprocessing
        shape = (preprocessing.height, preprocessing.width, 3)
        self._cache = np.empty((min(len(samples), int(budget_bytes // np.prod(shape))), *shape), np.uint8)
        self.samples: list[Sample] = []
        self.lost: list[Sample] = []
        self.checksums: list[int] = []  # of each one's pixels
        loaded = load_many((sample.source for sample in samples), preprocessing)
        with progress(f"Reading {name} images", len(samples)) as advance:
            for sample, (_, pixels) in zip(samples, loaded, strict=True):
                advance(1)
                if not isinstance(pixels, np.ndarray):
                    log.warning("Leaving out %s: %s", sample.name, pixels)
                    self.lost.append(sample)
                    continue
                if len(self.samples) < len(self._cache):
                    self._cache[len(self.samples)] = pixels
                self.samples.append(sample)
                self.checksums.append(_checksum(pixels))

    @property
    def cached_bytes(self) -> int:
        return self._cache.nbytes

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        number = {name: index for index, name in enumerate(classes)}
        return np.array([number[sample.label] for sample in self.samples], np.int64)

    def batches(self, choices: Iterable[np.ndarray], *, pinned: bool) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Each array of indices with its uint8 NHWC pixels. The next batch is gathered while this one is used."""

        def gather(indices: np.ndarray) -> tuple[np.ndarray, torch.Tensor]:
            pixels = torch.from_numpy(self._pixels(indices))
            return indices, pixels.pin_memory() if pinned else pixels

        with ThreadPoolExecutor(1) as background:
            ready = None
            for indices in choices:
                ready, previous = background.submit(gather, indices), ready
                if previous:
                    yield previous.result()
            if ready:
                yield ready.result()

    def _pixels(self, indices: np.ndarray) -> np.ndarray:
        cached = indices < len(self._cache)
        if cached.all():
            return self._cache[indices]
        batch = np.empty((len(indices), *self._cache.shape[1:]), np.uint8)
        batch[cached] = self._cache[indices[cached]]
        samples = [self.samples[index] for index in indices[~cached]]
        loaded = load_many((sample.source for sample in samples), self._preprocessing)
        for row, sample, (_, pixels) in zip(np.flatnonzero(~cached), samples, loaded, strict=True):
            if not isinstance(pixels, np.ndarray) or _checksum(pixels) != self.checksums[indices[row]]:
                reason = "it shows something else" if isinstance(pixels, np.ndarray) else pixels.cause
                raise DgdeployError(
                    f"{sample.name} changed during training ({reason})", "Restore it, and pass --resume."
                )
            batch[row] = pixels
        return batch


def pixel_mark(*stores: ImageStore) -> dict[str, torch.Tensor]:
    """Recognises these pixels in a checkpoint. Another decoder may give others, so its marks have another name."""
    checksums = np.array([checksum for store in stores for checksum in store.checksums], "<u4")
    return {f"pixels/{'/'.join(versions_of('pillow').values())}": torch.tensor(_checksum(checksums))}


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def training_order(labels: np.ndarray, recipe: Recipe, first_step: int) -> Iterator[np.ndarray]:
    """The images of each step. They depend on the seed and the step alone, so a resumed run sees the same ones."""
    counts = np.bincount(labels)
    chances = 1 / (counts[labels] * len(counts)) if recipe.balance_classes else None

    @lru_cache(maxsize=2)
    def epoch(number: int) -> np.ndarray:
        random = np.random.default_rng([recipe.seed, number])
        return random.choice(len(labels), len(labels), replace=recipe.balance_classes, p=chances)

    for step in range(first_step, recipe.steps):
        positions = range(step * recipe.batch_size, (step + 1) * recipe.batch_size)
        yield np.array([epoch(position // len(labels))[position % len(labels)] for position in positions])
