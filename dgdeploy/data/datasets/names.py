"""From the name that a run stored for an image back to the image."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from dgdeploy.data.datasets.npz import npz_images
from dgdeploy.data.samples import ROW_MARK


def find_again(names: Iterable[str]) -> Iterator[Path | np.ndarray | None]:
    """The source of each `Sample.name`, or None for one that is no longer there."""
    images_in = cache(npz_images)
    for name in names:
        file, _, row = name.rpartition(ROW_MARK)
        if Path(name).is_file():
            yield Path(name)
        elif row.isdecimal() and Path(file).is_file() and int(row) < len(images := images_in(Path(file))):
            yield images[int(row)]
        else:
            yield None
