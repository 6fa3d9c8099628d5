"""From a file, bytes, a PIL image or an array to an upright 8-bit picture, grey or sRGB."""

import io
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from dgdeploy.data.bit_depth import deep_colour_samples, is_deep_colour, to_eight_bits
from dgdeploy.errors import UnreadableImageError, first_line
from dgdeploy.manifest import Preprocessing

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# A JPEG is decoded at 1/2, 1/4 or 1/8 size while that leaves this many pixels per output pixel, along each side.
JPEG_HEADROOM = 1.5
SIDEWAYS_ORIENTATIONS = {5, 6, 7, 8}
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError)  # all the ways in which Pillow reports it


def decode(source: ImageSource, preprocessing: Preprocessing) -> Image.Image:
    if isinstance(source, np.ndarray):
        return _flattened(_from_array(source, preprocessing), preprocessing)
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise UnreadableImageError(
            f"A {type(source).__name__} is not an image", "Pass a path, bytes, a PIL image or an RGB array."
        )
    try:
        if isinstance(source, Image.Image):
            return _plain(ImageOps.exif_transpose(source), preprocessing)
        return _from_file(source, preprocessing)
    except UnidentifiedImageError as error:
        raise UnreadableImageError("Not an image in a known format", f"Save it as {', '.join(FORMATS)}.") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(first_line(error), "Shrink it first.") from error
    except DAMAGE as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else first_line(error)
        raise UnreadableImageError(f"Cannot be read ({cause})", "Replace or remove it.") from error


def _from_file(source: str | os.PathLike[str] | bytes, preprocessing: Preprocessing) -> Image.Image:
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        image: Image.Image = Image.open(file, formats=FORMATS)
        if is_deep_colour(image):
            return _flattened(_from_array(deep_colour_samples(file), preprocessing), preprocessing)
        if preprocessing.reduced_jpeg_decoding and image.format in {"JPEG", "MPO"}:
            headroom = JPEG_HEADROOM / preprocessing.crop_fraction
            size = int(preprocessing.width * headroom), int(preprocessing.height * headroom)
            sideways = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS_ORIENTATIONS
            image.draft(None, size[::-1] if sideways else size)
        ImageOps.exif_transpose(image, in_place=True)
        return _plain(image, preprocessing)


def _plain(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        return Image.fromarray(to_eight_bits(np.asarray(image), preprocessing.bit_depth))
    profile = image.info.get("icc_profile")
    image = _flattened(image, preprocessing)
    if profile and (transform := to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode in {"L", "RGB"} else image.convert("RGB")


def _flattened(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, preprocessing.background)
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB") if image.mode == "P" else image


@lru_cache(maxsize=32)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (embedded.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # viewers, too, ignore a profile that is damaged or does not fit
        return None


def _from_array(array: np.ndarray, preprocessing: Preprocessing) -> Image.Image:
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise UnreadableImageError(f"The array is {array.dtype}, so its scale is unknown", "Pass uint8, from 0 to 255.")
    channels_last = array.ndim == 3 and array.shape[2] in {1, 3, 4}
    if array.size == 0 or not (array.ndim == 2 or channels_last):
        raise UnreadableImageError(f"The array has shape {array.shape}", "Pass (height, width, 3), in RGB order.")
    if channels_last and array.shape[2] == 1:
        array = array[..., 0]
    if array.itemsize == 1:
        return Image.fromarray(array)
    if array.ndim == 3 and array.shape[2] == 4:  # alpha has a depth of its own
        colour, alpha = to_eight_bits(array[..., :3], preprocessing.bit_depth), to_eight_bits(array[..., 3:], 8)
        return Image.fromarray(np.concatenate([colour, alpha], axis=2))
    return Image.fromarray(to_eight_bits(array, preprocessing.bit_depth))
