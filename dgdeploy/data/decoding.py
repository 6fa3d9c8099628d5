"""From a file, bytes, a PIL image or an array to an upright 8-bit picture, grey or sRGB."""

import io
import os
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from PIL import Image

from dgdeploy.data.bit_depth import to_eight_bits
from dgdeploy.data.colour import conversion_to_srgb
from dgdeploy.data.deep_samples import deep_samples, is_unread
from dgdeploy.data.limits import require_within_limits, take_room
from dgdeploy.data.opening import FORMATS, explaining_damage, open_file, open_image, orientation, turned, upright
from dgdeploy.data.sample_arrays import SampleArray
from dgdeploy.data.transparency import flattened
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import Preprocessing

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

# A JPEG is decoded at 1/2, 1/4 or 1/8 size while that leaves this many pixels per output pixel, along each side.
JPEG_HEADROOM = 1.5
SIDEWAYS_ORIENTATIONS = {5, 6, 7, 8}


def decode(
    source: ImageSource, preprocessing: Preprocessing, shrink: Callable[[Image.Image], Image.Image] = Image.Image.copy
) -> Image.Image:
    """What `shrink` makes of the picture. Until then, a large one keeps other threads' large ones waiting."""
    with explaining_damage(), ExitStack() as held:
        if isinstance(source, str | os.PathLike | bytes):
            file = io.BytesIO(source) if isinstance(source, bytes) else open_file(source)
            image = open_image(held.enter_context(file))
        elif isinstance(source, Image.Image):
            require_within_limits(*source.size)
            # Such a file holds more than Pillow tells.
            image = _reopened(source) if source.format in {"TIFF", "AVIF"} and is_unread(source) else source
        elif isinstance(source, np.ndarray):
            image = _from_array(source, preprocessing)
        else:
            raise UnreadableImageError(
                f"A {type(source).__name__} is not an image", "Pass a path, bytes, a PIL image or an RGB array."
            )
        whole = image.size
        if image is not source and preprocessing.reduced_jpeg_decoding and image.format in {"JPEG", "MPO"}:
            _reduce(image, preprocessing)
        # A progressive JPEG is held whole, however small it is decoded. Resizing may first widen each row.
        short, long = sorted(whole if image.info.get("progressive") else image.size)
        take_room(max(short, preprocessing.width) * long, held)
        if image is not source:
            held.callback(image.close)  # so that its memory is free before another takes its turn
            held.push(lambda _kind, _error, trace: traceback.clear_frames(trace))  # a failed decoder holds it too
        return shrink(_plain(image, preprocessing))


def detached(image: Any) -> Image.Image:
    """A PIL image that another thread can decode while its owner moves on to the next frame, or closes it."""
    with explaining_damage():
        require_within_limits(*image.size)
        # If its pixels are yet to be decoded, that thread can do it.
        return _reopened(image) if image.format in {*FORMATS, "MPO"} and is_unread(image) else image.copy()


def _reopened(image: Any) -> Image.Image:
    if image.fp is None:
        raise UnreadableImageError("The PIL image was closed before it was read", "Pass it while it is open.")
    image.fp.seek(0)
    again = open_image(io.BytesIO(image.fp.read()))
    again.info.update(image.info)
    return again


def _reduce(jpeg: Image.Image, preprocessing: Preprocessing) -> None:
    headroom = JPEG_HEADROOM / preprocessing.crop_fraction
    size = int(preprocessing.width * headroom), int(preprocessing.height * headroom)
    jpeg.draft(None, size[::-1] if orientation(jpeg) in SIDEWAYS_ORIENTATIONS else size)


def _plain(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    info = image.info
    samples = deep_samples(image)
    if samples is None and preprocessing.pillow_decoding:
        return image if image.mode in {"L", "RGB"} else image.convert("RGB")
    image = upright(image) if samples is None else _from_samples(samples, info.get("transparency"), preprocessing)
    if image.has_transparency_data:
        is_grey = image.mode in {"L", "LA", "La"} and len(set(preprocessing.background)) == 1
        image = flattened(image, preprocessing.background).convert("L" if is_grey else "RGB")
    elif image.mode in {"P", "1"}:
        image = image.convert("RGB" if image.mode == "P" else "L")
    if convert := conversion_to_srgb(info, image.mode):
        return convert(image)
    return image if image.mode in {"L", "RGB"} else image.convert("RGB")


def _from_samples(samples: SampleArray, clear: object, preprocessing: Preprocessing) -> Image.Image:
    picture = to_eight_bits(samples, preprocessing)
    if clear is not None:  # one colour stands for transparent
        picture.putalpha(Image.fromarray((np.atleast_3d(samples.values) != clear).any(axis=2)))
    return turned(picture, samples.orientation)


def _from_array(array: np.ndarray, preprocessing: Preprocessing) -> Image.Image:
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise UnreadableImageError(f"The array is {array.dtype}, so its scale is unknown", "Pass uint8, from 0 to 255.")
    channels_last = array.ndim == 3 and array.shape[2] in {1, 3, 4}
    if array.size == 0 or not (array.ndim == 2 or channels_last):
        raise UnreadableImageError(f"The array has shape {array.shape}", "Pass (height, width, 3), in RGB order.")
    require_within_limits(array.shape[1], array.shape[0])
    if channels_last and array.shape[2] == 1:
        array = array[..., 0]
    return Image.fromarray(array) if array.itemsize == 1 else to_eight_bits(SampleArray(array), preprocessing)
