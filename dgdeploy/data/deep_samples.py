"""Reading all 16 bits of each sample. Pillow does that for grey, but keeps only the high byte of colour."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from dgdeploy.data.opening import upright
from dgdeploy.errors import UnreadableImageError

DEEP_FORMATS = ("PNG", "TIFF", "PPM")
NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"
LEAST_HIGH_BYTE = 64  # in data that fills its 16 bits


def deep_samples(image: Image.Image) -> np.ndarray | None:
    """Upright, as grey, RGB or RGBA. None if the image has 8 bits a sample, or Pillow has already dropped the rest."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(upright(image))
    return deep_colour_samples(image) if is_deep_colour(image) else None


def is_deep_colour(image: Any) -> bool:
    if image.format not in DEEP_FORMATS or image.mode not in {"RGB", "RGBA"} or not image.tile or image.tell():
        return False
    if image.format == "TIFF":
        return bool(image.tag_v2[ExifTags.Base.BitsPerSample][0] == 16)
    tile = image.tile[0]
    return ";16" in _raw_mode(tile) or (tile.codec_name, tile.args) == ("ppm", ("RGB", 2**16 - 1))


def deep_colour_samples(image: Any) -> np.ndarray:
    """The file is decoded twice. Told the wrong byte order, Pillow keeps the low byte."""
    first, order = _raw_mode(image.tile[0]), "B"
    if first == "LA;16B":  # its four bytes a pixel fit in an ordinary image
        return _decoded(image, lambda _: "RGBA").view(">u2")[..., [0, 0, 0, 1]]
    if image.format == "TIFF":
        order = NATIVE_ORDER if image.use_load_libtiff else "L" if image.tag_v2.prefix == b"II" else "B"

    def one_byte(order: str) -> np.ndarray:
        return _decoded(image, lambda mode: f"{mode.partition(';')[0].replace('a', 'A')};16{order}")

    samples = one_byte(order).astype(np.uint16)
    in_planes = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    if in_planes and image.use_load_libtiff and samples[..., :3].max() < LEAST_HIGH_BYTE:  # it takes no byte order
        raise UnreadableImageError(
            "Only the high bytes of its compressed colour planes can be read, and they are nearly black",
            "Save it uncompressed, or with its channels interleaved.",
        )
    samples <<= 8
    samples |= one_byte("L" if order == "B" else "B")
    if first.startswith("RGBa") and not in_planes:  # the colours were multiplied by alpha
        samples[..., :3] = np.minimum(samples[..., :3] / np.maximum(samples[..., 3:], 1) * (2**16 - 1), 2**16 - 1)
    return samples


def _decoded(image: Any, raw_mode: Callable[[str], str]) -> np.ndarray:
    def changed(tile: Any) -> Any:
        mode = raw_mode(_raw_mode(tile))
        if tile.codec_name == "ppm":
            return tile._replace(codec_name="raw", args=mode)
        return tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))

    again = Image.open(image.fp, formats=DEEP_FORMATS)
    again.tile = list(map(changed, again.tile))
    return np.asarray(upright(again))


def _raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])
