"""An AVIF's crop box, which Pillow neither applies nor tells."""

import re
import struct

Box = tuple[int, int, int, int]

CLEAN_APERTURE = re.compile(rb"\0\0\0\x28clap(.{32})", re.DOTALL)


def crop_box(content: bytes, coded: tuple[int, int], shown: tuple[int, int]) -> Box | None:
    """In the coded picture, before it is turned. `shown` is the size that libheif gives, which may be turned."""
    if sorted(coded) == sorted(shown):
        return None
    for match in CLEAN_APERTURE.finditer(content):  # a thumbnail may have one too
        numbers = struct.unpack(">4I iIiI", match[1])
        width, height, across, down = (numbers[at] / numbers[at + 1] for at in range(0, 8, 2))
        if abs(min(width, height) - min(shown)) < 1 and abs(max(width, height) - max(shown)) < 1:
            left, top = int((coded[0] - width) / 2 + across), int((coded[1] - height) / 2 + down)
            return max(left, 0), max(top, 0), min(left + round(width), coded[0]), min(top + round(height), coded[1])
    return None
