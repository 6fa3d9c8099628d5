"""Telling the JPEGs that any decoder reads as ours does."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from dgdeploy.data.colour import conversion_to_srgb
from dgdeploy.data.opening import DAMAGE, orientation

START, END = b"\xff\xd8\xff", b"\xff\xd9"
MOST_PIXELS = 2**27  # only our decoder reads a larger one at a reduced size, or refuses it


@dataclass(frozen=True)
class PlainJpeg:
    content: bytes
    size: tuple[int, int]


def plain_jpeg(source: object) -> PlainJpeg | None:
    """None unless it is a whole, upright JPEG in grey or YCbCr, whose colours need no conversion."""
    if not isinstance(source, str | os.PathLike | bytes):
        return None
    with suppress(*DAMAGE):  # the usual decoder will report it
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
    holds_rgb = image.info.get("adobe_transform") == 0 or bytes(one[0] for one in getattr(image, "layer", ())) == b"RGB"
    return (
        (image.mode == "L" or (image.mode == "RGB" and not holds_rgb))
        and image.width * image.height <= MOST_PIXELS
        and orientation(image) == 1
        and not conversion_to_srgb(image.info, image.mode)
    )
