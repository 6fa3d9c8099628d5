"""The one preprocessing. Training, calibration, parity and prediction all get their pixels here."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from dgdeploy.cores import usable_cores
from dgdeploy.data.decoding import ImageSource, decode, detached
from dgdeploy.data.resizing import resized
from dgdeploy.data.threads import in_groups
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import Preprocessing

Loaded = np.ndarray | UnreadableImageError


def load_pixels(source: ImageSource, preprocessing: Preprocessing) -> np.ndarray:
    """One image as uint8 (height, width, 3), at the model's size."""
    image = decode(source, preprocessing, partial(resized, preprocessing=preprocessing))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def try_pixels(source: ImageSource | UnreadableImageError, preprocessing: Preprocessing) -> Loaded:
    if isinstance(source, UnreadableImageError):
        return source
    try:
        return load_pixels(source, preprocessing)
    except UnreadableImageError as error:  # its traceback would keep a half-decoded image in memory
        return UnreadableImageError(error.cause, error.remedy)


def own_copy(source: ImageSource) -> ImageSource | UnreadableImageError:
    """A camera loop may refill its one buffer, and an animation move on, before a thread has read it."""
    if not isinstance(source, Image.Image):
        return source.copy() if isinstance(source, np.ndarray) else source
    try:
        return detached(source)
    except UnreadableImageError as error:
        return error


def load_many(
    sources: Iterable[ImageSource], preprocessing: Preprocessing, ahead: int = 64
) -> Iterator[tuple[ImageSource, Loaded]]:
    """Each source with its pixels or its error, in order. Threads decode up to `ahead` images past the caller."""
    attempt = partial(try_pixels, preprocessing=preprocessing)
    for group in in_groups(attempt, sources, max(ahead // 2, 1), usable_cores(), own_copy):
        yield from group


def normalised(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """A uint8 NHWC batch as the float NCHW that a model exported with `--input float` takes."""
    mean, std = np.array(preprocessing.mean, np.float32), np.array(preprocessing.std, np.float32)
    return ((pixels / np.float32(255) - mean) / std).transpose(0, 3, 1, 2)
