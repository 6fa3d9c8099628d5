"""Scaling samples to 8 bits. Cameras store 10, 12 or 14 bits in 16, and most files do not say which."""

import math
from typing import get_args

import numpy as np
from PIL import Image

from dgdeploy.data.sample_arrays import FULL_SCALE, SampleArray
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import BitDepth, Preprocessing

DEPTHS: tuple[BitDepth, ...] = get_args(BitDepth)
STEP = 2  # bits from one depth to the next
BLANK = 4  # bits. An image that fills no more looks black at any depth
MOST_HOT_SHARE = 0.01  # of an image's samples, besides one row or column
SHORTEST_LINE = 32  # pixels. In a smaller image, a row is much of the picture
OVERSHOOT = 0.05  # of the range, as sharpening or subtracting a dark frame leaves it
CLEARLY_SIGNED = -(2**13)  # below any CT scan's air or padding


def to_eight_bits(samples: SampleArray, preprocessing: Preprocessing) -> Image.Image:
    values, white = levels_and_white(samples)
    levels = _scaled(values, white or 2 ** _depth_to_read_at(values, preprocessing) - 1)
    if samples.white_is_zero:
        levels = 255 - levels
    if samples.alpha is not None:
        levels = np.dstack([levels, _scaled(samples.alpha, _opaque(samples.alpha))])
    return Image.fromarray(levels)


def levels_and_white(samples: SampleArray) -> tuple[np.ndarray, int | None]:
    """The colour samples with black at 0, and their white. That is None where only the camera's depth can tell it."""
    values = samples.colour
    if values.dtype == np.uint8:
        return values, 255
    if values.dtype == np.int8:
        return values.astype(np.int16) + 128, 255
    if values.dtype.kind == "f" and not np.isnan(values).all():
        values = np.where(np.isnan(values), 0, values)  # as maps mark where they have no data
    low, high = float(values.min()), float(values.max())
    if values.dtype == np.int16 and low < CLEARLY_SIGNED:
        return values.astype(np.int32) + 2**15, FULL_SCALE
    is_float = values.dtype.kind == "f"
    if is_float and low >= -OVERSHOOT and _are_few(values > 1 + OVERSHOOT):
        return values, 1
    if not -OVERSHOOT * high <= low <= high <= FULL_SCALE or (is_float and (values % 1).any()):
        raise UnreadableImageError(
            f"Its values run from {low:g} to {high:g}, on no known scale",
            "Save it in 8 or 16 bits, or as floats from 0 to 1.",
        )
    if samples.white and (high <= samples.white or _are_few(values > samples.white)):
        return values, samples.white
    return values, None


def bits_filled(values: np.ndarray) -> float:
    """By the highest value, apart from hot pixels: a few that are stuck at the top, or far outshine every 2 x 2."""
    if values.max() == FULL_SCALE and _are_few(stuck := values == FULL_SCALE):
        values = np.where(stuck, 0, values)
    in_pairs = np.minimum(values[1:], values[:-1])
    patch = float(np.minimum(in_pairs[:, 1:], in_pairs[:, :-1]).max(initial=0))
    highest = float(values.max())
    if highest > 2 * patch and _are_few(hot := values > int(2 * patch)):
        highest = float(values[~hot].max(initial=0))
    return math.log2(highest + 1)


def depth_holding(bits: float) -> BitDepth:
    return next(depth for depth in DEPTHS if bits <= depth)


def _depth_to_read_at(values: np.ndarray, preprocessing: Preprocessing) -> int:
    """The least of the model's own depths that holds the image. docs/images.md has a table of the other cases."""
    least, deeper, darkest = preprocessing.bit_depth, preprocessing.deeper_bit_depths, preprocessing.darkest_bit_depth
    if darkest == 8 and values.max() < 2**least:  # with no search for hot pixels
        return least
    bits = bits_filled(values)
    filled = depth_holding(bits)
    if depth := min((depth for depth in (least, *deeper) if depth >= max(least, filled)), default=None):
        if darkest > 8 and filled < depth and BLANK < bits < darkest + depth - least:
            raise _unknown_depth(filled, "It is darker than any image that the model was trained on", depth)
        return depth
    if least > 8 and _are_few(values >= 2**least):  # hot pixels that lie together
        return least
    if filled == 14:
        raise _unknown_depth(filled, "The model knows no camera of its depth", 16)
    return filled


def _unknown_depth(filled: int, cause: str, deeper: int) -> UnreadableImageError:
    return UnreadableImageError(
        f"{cause}: it may be a {filled}-bit image or a dark {deeper}-bit one, and its file does not say",
        f"Pass --bit-depth {filled} or --bit-depth {deeper}, or when training, --set bit_depth={deeper}.",
    )


def _opaque(alpha: np.ndarray) -> int:
    """Some writers give alpha the camera's depth, and most give it the whole range of its type."""
    if alpha.dtype.kind == "f":
        return 1
    highest = int(alpha.max())
    return highest if highest in {2**depth - 1 for depth in DEPTHS} else int(np.iinfo(alpha.dtype).max)


def _are_few(marked: np.ndarray) -> bool:
    line = 1 / max(min(marked.shape[:2]), SHORTEST_LINE)
    return bool(np.count_nonzero(marked) <= marked.size * (MOST_HOT_SHARE + line))


def _scaled(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
