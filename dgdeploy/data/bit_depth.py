"""Images with more than 8 bits a sample. Cameras store 10, 12 or 14 bits in 16, and the file does not say which."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np

from dgdeploy.data.deep_samples import DEEP_FORMATS, deep_samples
from dgdeploy.data.opening import explaining_damage, open_file, open_image
from dgdeploy.data.sampling import spread
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import BitDepth

SURVEYED_FILES = 100


def to_eight_bits(samples: np.ndarray, least_depth: BitDepth) -> np.ndarray:
    """White is 1 for floats, and otherwise the top of the least depth that holds every sample."""
    is_float, low, high = samples.dtype.kind == "f", samples.min(), samples.max()
    if not 0 <= low <= high <= (1 if is_float else 2**16 - 1):
        raise UnreadableImageError(
            f"Its values run from {low} to {high}, on no known scale", "Save it in 8 or 16 bits."
        )
    white = 1 if is_float else 2 ** max(least_depth, _depth_for(high)) - 1
    scaled = np.multiply(samples, 255 / white, dtype=np.float32)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def usual_bit_depth(sources: Sequence[Path | np.ndarray]) -> BitDepth:
    """The depth of a data set, so that its dark frames stay dark. A hot pixel in a few frames does not set it."""
    depths = [
        _depth_for(np.atleast_3d(samples)[..., :3].max())
        for samples in map(_samples_of, spread(sources, SURVEYED_FILES))
        if samples is not None and samples.itemsize > 1 and samples.dtype.kind in "iu"
    ]
    return sorted(depths)[len(depths) * 9 // 10] if depths else 8


def _samples_of(source: Path | np.ndarray) -> np.ndarray | None:
    if isinstance(source, np.ndarray):
        return source
    # Damage is reported when the file is decoded.
    with suppress(UnreadableImageError), explaining_damage(), open_file(source) as file:
        if (image := open_image(file)).format in DEEP_FORMATS:
            return deep_samples(image)
    return None


def _depth_for(highest: int) -> BitDepth:
    return next((depth for depth in get_args(BitDepth) if int(highest) < 2**depth), 16)
