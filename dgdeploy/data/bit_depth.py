"""Images with more than 8 bits a sample. Cameras store 10, 12 or 14 bits in 16, and the file does not say which."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, get_args

import numpy as np
from PIL import Image, ImageOps

from dgdeploy.data.sampling import spread
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import BitDepth

DEEP_FORMATS = ("PNG", "TIFF", "PPM")
SURVEYED_FILES = 100


def to_eight_bits(samples: np.ndarray, least_depth: BitDepth) -> np.ndarray:
    """White is 1 for floats, and otherwise the top of the least depth that holds every sample."""
    is_float, low, high = samples.dtype.kind == "f", samples.min(), samples.max()
    if not 0 <= low <= high <= (1 if is_float else 2**16 - 1):
        raise UnreadableImageError(
            f"Its values run from {low} to {high}, on no known scale", "Save it in 8 or 16 bits."
        )
    white = 1 if is_float else 2 ** max(least_depth, _depth_for(high)) - 1
    return np.rint(samples.astype(np.float32) * (255 / white)).astype(np.uint8)


def usual_bit_depth(sources: Sequence[Path | np.ndarray]) -> BitDepth:
    """The depth of a data set, so that its dark frames stay dark. A hot pixel in a few frames does not set it."""
    depths = []
    for source in spread(sources, SURVEYED_FILES):
        if isinstance(source, np.ndarray):
            if source.itemsize > 1:
                depths.append(_depth_for(np.atleast_3d(source)[..., :3].max()))
            continue
        # Pillow's ways of reporting another format, or damage, which is reported when the file is decoded.
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError), source.open("rb") as file:
            image = Image.open(file, formats=DEEP_FORMATS)
            if is_deep_colour(image):
                depths.append(_depth_for(deep_colour_samples(file)[..., :3].max()))
            elif image.mode.startswith("I"):
                depths.append(_depth_for(np.asarray(image).max()))
    return sorted(depths)[len(depths) * 9 // 10] if depths else 8


def is_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", [])
    return image.format in DEEP_FORMATS and bool(tiles) and _raw_mode(tiles[0])[:-1] in {"RGB;16", "RGBA;16"}


def deep_colour_samples(file: IO[bytes]) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Reading again in the other byte order gives the low one."""
    high = np.asarray(ImageOps.exif_transpose(Image.open(file, formats=DEEP_FORMATS)))
    again = Image.open(file, formats=DEEP_FORMATS)
    mode = _raw_mode(again.tile[0])
    swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
    again.tile = [t._replace(args=(swapped, *t.args[1:]) if isinstance(t.args, tuple) else swapped) for t in again.tile]
    return high.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(again))


def _depth_for(highest: int) -> BitDepth:
    return next((depth for depth in get_args(BitDepth) if int(highest) < 2**depth), 16)


def _raw_mode(tile: tuple) -> str:
    return str(tile[3] if isinstance(tile[3], str) else tile[3][0])
