"""Telling the JPEGs that any decoder reads as ours does."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from dgdeploy.data.decoding import DAMAGE, ImageSource, to_srgb

START, END = b"\xff\xd8\xff", b"\xff\xd9"


@dataclass(frozen=True)
class PlainJpeg:
    content: bytes
    size: tuple[int, int]


def plain_jpeg(source: ImageSource) -> PlainJpeg | None:
    """None unless it is a whole, upright JPEG in grey or YCbCr, whose colours need no conversion."""
    if not isinstance(source, str | os.PathLike | bytes):
        return None
    with suppress(*DAMAGE, Image.DecompressionBombError):  # the usual decoder will report it
        content = source if isinstance(source, bytes) else _read_if_jpeg(Path(source))
        # A file that was cut short lacks its end, and another decoder may fill in the rest without a word.
        if content.endswith(END) and _is_plain(image := Image.open(io.BytesIO(content), formats=["JPEG"])):
            return PlainJpeg(content, image.size)
    return None


def _read_if_jpeg(path: Path) -> bytes:
    if not path.is_file():  # a pipe can be read only once
        return b""
    with path.open("rb") as file:
        return START + file.read() if file.read(len(START)) == START else b""


def _is_plain(image: Image.Image) -> bool:
    profile = image.info.get("icc_profile")
    holds_rgb = image.info.get("adobe_transform") == 0 or bytes(one[0] for one in getattr(image, "layer", ())) == b"RGB"
    return (
        (image.mode == "L" or (image.mode == "RGB" and not holds_rgb))
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and not (profile and to_srgb(profile, image.mode))
    )
