"""Reading samples that are not plain bytes. Pillow does that for grey, but keeps only the high byte of colour."""

import re
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from dgdeploy.data.opening import orientation
from dgdeploy.data.png_samples import stated_white, with_low_bytes
from dgdeploy.data.sample_arrays import FULL_SCALE, SampleArray
from dgdeploy.data.tiff_samples import SIGNED, ScientificTiff, described_white

DEEP_FORMATS = ("PNG", "TIFF", "PPM")
PNG_DEPTH_AT = 24
# Its kind, width, height and maximum, with spaces or comments between them.
PPM_HEADER = re.compile(rb"(P[2356])(?:(?:\s|#[^\r\n]*[\r\n])+(\d+)(?!\d)){3}\s")


def deep_samples(image: Any) -> SampleArray | None:
    """None if the image has 8 bits a sample, or Pillow has already dropped the rest."""
    if isinstance(image, ScientificTiff):
        return image.samples()
    if image.format == "PNG" and is_unread(image) and _content(image, PNG_DEPTH_AT + 1)[PNG_DEPTH_AT] == 16:
        return _png_samples(image)
    if image.format == "PPM" and is_unread(image) and (samples := _ppm_samples(image)):
        return samples
    if not image.mode.startswith("I") and image.mode != "F":
        return None
    if image.format == "TIFF":
        return _grey_tiff_samples(image)
    is_heif = "bit_depth" in image.info and "primary" in image.info  # which fills all 16 bits, whatever it stores
    return SampleArray(np.asarray(image), FULL_SCALE if is_heif else None, orientation=orientation(image))


def is_unread(image: Any) -> bool:
    """Whether its pixels are still those of the file's first frame, and are yet to be decoded."""
    if image.tell():
        return False
    # Since Pillow 13, an AVIF has no tiles. It lets go of its file when it is decoded.
    return bool(image.fp if image.format == "AVIF" else image.tile)


def _content(image: Any, count: int = -1) -> bytes:
    image.fp.seek(0)
    return bytes(image.fp.read(count))


def _png_samples(image: Image.Image) -> SampleArray:
    content = _content(image)
    values = with_low_bytes(np.asarray(image), content) if image.mode in {"RGB", "RGBA"} else np.asarray(image)
    return SampleArray(values, stated_white(content, values), orientation=orientation(image))


def _ppm_samples(image: Image.Image) -> SampleArray | None:
    header = PPM_HEADER.match(_content(image, 2**16))
    if header is None:
        return None
    kind, maximum = header[1], int(header[2])
    if image.mode == "I" and maximum != FULL_SCALE:  # Pillow stretches the stated maximum to 16 bits
        return SampleArray(np.asarray(image), FULL_SCALE)
    if kind == b"P6" and maximum == FULL_SCALE:
        values = np.frombuffer(_content(image), ">u2", image.height * image.width * 3, header.end())
        return SampleArray(values.reshape(image.height, image.width, 3).astype(np.uint16))
    return None


def _grey_tiff_samples(image: Any) -> SampleArray:
    tags, values = image.tag_v2, np.asarray(image)
    if (tags.get(ExifTags.Base.SampleFormat), tags[ExifTags.Base.BitsPerSample]) == ((SIGNED,), (16,)):
        values = values.astype(np.int16)  # Pillow widens them
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return SampleArray(values, described_white(tags), white_is_zero, orientation(image))
