"""Recognising images again, under another name, in another format or on another day."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from dgdeploy.cores import usable_cores
from dgdeploy.data.decoding import decode
from dgdeploy.data.digest_set import among
from dgdeploy.data.discovery import is_file
from dgdeploy.data.samples import Sample
from dgdeploy.data.threads import in_groups
from dgdeploy.errors import UnreadableImageError
from dgdeploy.files import digest, file_digest
from dgdeploy.manifest import Preprocessing
from dgdeploy.progress import progress

DIGESTED_TOGETHER = 1024
# The same for every model, so that digests outlive a change of size. Its size says only how far a JPEG is reduced.
DECODING = Preprocessing(height=224, width=224, mean=(0, 0, 0), std=(1, 1, 1), reduced_jpeg_decoding=True)

Size = int | tuple[int, ...]  # of a file in bytes, or of an array


class HasSource(Protocol):
    @property
    def source(self) -> Path | np.ndarray: ...


def content_digest(source: Path | np.ndarray) -> str:
    """Empty for a file that cannot be read, which is reported when it is decoded."""
    if isinstance(source, np.ndarray):
        return digest(source.tobytes())
    with suppress(OSError):
        if is_file(source):
            return file_digest(source)
    return ""


def digests_of(images: Sequence[HasSource], known: str | None = None) -> tuple[list[str], list[str]]:
    """Those of the images' bytes, and those of their pixels.

    The first stands for both where an image is an array, cannot be decoded, or is already found in the set `known`.
    """
    files = list(_digests(content_digest, images, "Looking for copies"))
    unknown = ~among(files, known)
    decoded = _digests(_pixel_digest, list(compress(images, unknown)), "Comparing pixels")
    pictures = dict(zip(np.flatnonzero(unknown).tolist(), decoded, strict=True))
    return files, [pictures.get(row) or file for row, file in enumerate(files)]


def with_digests(samples: Sequence[Sample], known: str | None = None) -> list[Sample]:
    rows = zip(samples, *digests_of(samples, known), strict=True)
    return [replace(sample, file_digest=file, digest=picture) for sample, file, picture in rows]


def recorded_in(encoded: str | None, samples: Sequence[Sample]) -> np.ndarray:
    """Whether the set holds each sample, by its bytes or by its pixels."""
    return among([s.file_digest for s in samples], encoded) | among([s.digest for s in samples], encoded)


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


def _digests(work: Callable[[Path | np.ndarray], str], images: Sequence[HasSource], title: str) -> Iterator[str]:
    with progress(title, len(images)) as advance:
        for group in in_groups(work, images, DIGESTED_TOGETHER, usable_cores(), attrgetter("source")):
            yield from (result for _, result in group)
            advance(len(group))


def _pixel_digest(source: Path | np.ndarray) -> str:
    found = []

    def note(image: Image.Image) -> Image.Image:  # here, so that only one very large picture is held at a time
        found.append(digest((image if image.mode == "RGB" else image.convert("RGB")).tobytes()))
        return image

    if isinstance(source, Path):
        with suppress(UnreadableImageError):
            decode(source, DECODING, note)
    return "".join(found)


def _identity(sample: Sample) -> tuple[object, ...]:
    # Unlike a file, an image in an array has the same size whatever it shows.
    mark = content_digest(sample.source) if sample.stack else _size(sample)
    return sample.domain, sample.label, sample.path.name, mark, *([sample.group] if sample.group else [])


def _size(sample: Sample) -> Size | None:
    if sample.stack:
        return sample.stack.image_shape
    return sample.path.stat().st_size if is_file(sample.path) else None
