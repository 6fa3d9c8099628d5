"""Recognising images again, under another name or on another day, without decoding them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np

from dgdeploy.cores import usable_cores
from dgdeploy.data.discovery import is_file
from dgdeploy.data.samples import Sample
from dgdeploy.data.threads import in_groups
from dgdeploy.files import digest, file_digest
from dgdeploy.progress import progress

DIGESTED_TOGETHER = 1024

Size = int | tuple[int, ...]  # of a file in bytes, or of an array


def content_digest(source: Path | np.ndarray) -> str:
    """Empty for a file that cannot be read, which is reported when it is decoded."""
    if isinstance(source, np.ndarray):
        return digest(source.tobytes())
    with suppress(OSError):
        if is_file(source):
            return file_digest(source)
    return ""


def with_digests(samples: Sequence[Sample]) -> list[Sample]:
    digested = []
    with progress("Looking for copies", len(samples)) as advance:
        for group in in_groups(content_digest, samples, DIGESTED_TOGETHER, usable_cores(), attrgetter("source")):
            digested += [replace(sample, digest=content) for sample, content in group]
            advance(len(group))
    return digested


def samples_digest(*parts: Iterable[Sample]) -> str:
    """Changes when an image is added, removed, relabelled, regrouped or resized on disk, but not when data moves."""
    return hashlib.sha256(ascii([list(map(_identity, part)) for part in parts]).encode()).hexdigest()


def copies_among(samples: Iterable[Sample], others: Iterable[Sample]) -> Iterator[tuple[Sample, Sample]]:
    """Each sample that is a copy of one of the others, with that other. Only images of equal size are read."""
    by_size: dict[Size, list[Sample]] = defaultdict(list)
    for other in others:
        if size := _size(other):
            by_size[size].append(other)
    by_content = cache(lambda size: {content_digest(other.source): other for other in by_size[size]})
    for sample in samples:
        content = content_digest(sample.source) if (size := _size(sample)) in by_size else ""
        if content and (twin := by_content(size).get(content)):
            yield sample, twin


def _identity(sample: Sample) -> tuple[object, ...]:
    # Unlike a file, an image in an array has the same size whatever it shows.
    mark = content_digest(sample.source) if sample.stack else _size(sample)
    return sample.domain, sample.label, sample.path.name, mark, *([sample.group] if sample.group else [])


def _size(sample: Sample) -> Size | None:
    if sample.stack:
        return sample.stack.image_shape
    return sample.path.stat().st_size if is_file(sample.path) else None
