"""From the name that a run stored for an image back to the image."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from dgdeploy.data.datasets import ARRAYS_SUFFIX, read_described
from dgdeploy.data.discovery import is_file
from dgdeploy.data.samples import ROW_MARK, Sample
from dgdeploy.errors import DgdeployError


def stored_name(sample: Sample) -> str:
    """A name for any working folder. A file of many images keeps its own name, which says how to read it."""
    if sample.stack:
        return str(sample.path.parent.resolve() / Path(sample.name).name)
    return str(sample.path.resolve())


def find_again(names: Iterable[str]) -> Iterator[Path | np.ndarray | None]:
    """The source of each stored name, or None for one that is no longer there."""
    samples_in = cache(_samples_by_name)
    for name in names:
        file = Path(name.rpartition(ROW_MARK)[0])
        if is_file(Path(name)):
            yield Path(name)
        elif is_file(file):
            sample = samples_in(file if file.suffix.lower() == ARRAYS_SUFFIX else file.parent).get(name)
            yield sample.source if sample else None
        else:
            yield None


def _samples_by_name(data: Path) -> dict[str, Sample]:
    with suppress(DgdeployError):  # it has changed since, or needs a package that this machine lacks
        if found := read_described(data):
            return {sample.name: sample for sample in [*found.samples, *found.trainable]}
    return {}
