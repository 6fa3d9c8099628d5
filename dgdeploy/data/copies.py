"""Recognising the same image under two names, without decoding it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from dgdeploy.data.samples import Sample
from dgdeploy.files import digest, file_digest

Size = int | tuple[int, ...]  # of a file in bytes, or of an array


def content_digest(source: Path | np.ndarray) -> str:
    if isinstance(source, np.ndarray):
        return digest(source.tobytes())
    return file_digest(source) if source.is_file() else ""


def copies_among(samples: Iterable[Sample], others: Iterable[Sample]) -> Iterator[tuple[Sample, Sample]]:
    """Each sample that is a copy of one of the others, with that other. Only images of equal size are read."""
    by_size: dict[Size, list[Sample]] = defaultdict(list)
    for other in others:
        if size := _size(other):
            by_size[size].append(other)
    by_content = cache(lambda size: {content_digest(other.source): other for other in by_size[size]})
    for sample in samples:
        if (size := _size(sample)) in by_size and (twin := by_content(size).get(content_digest(sample.source))):
            yield sample, twin


def _size(sample: Sample) -> Size | None:
    if sample.stack:
        return sample.stack.image_shape
    return sample.path.stat().st_size if sample.path.is_file() else None
