"""The low bytes of a 16-bit colour PNG, which Pillow drops, and the depth that a PNG states."""

import io
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from dgdeploy.data.sample_arrays import FULL_SCALE

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHANNELS = {2: 3, 4: 2, 6: 4}  # by colour type
# The first column and row of each pass, and its steps along them.
WHOLE = ((0, 0, 1, 1),)
INTERLACED = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def with_low_bytes(high: np.ndarray, content: bytes) -> np.ndarray:
    """PNG's filters treat each byte of a sample apart, so the low bytes alone make a valid 8-bit PNG."""
    width, height, _, colour_type, _, _, interlace = struct.unpack(">IIBBBBB", content[16:29])
    shapes = [
        (len(range(top, height, down)), 1 + 2 * CHANNELS[colour_type] * len(range(left, width, across)))
        for left, top, across, down in (INTERLACED if interlace else WHOLE)
        if left < width and top < height
    ]
    sizes = [rows * row_bytes for rows, row_bytes in shapes]
    packed = b"".join(_chunks(content, b"IDAT"))
    passes = np.split(np.frombuffer(zlib.decompressobj().decompress(packed, sum(sizes)), np.uint8), np.cumsum(sizes))
    # Each row keeps its first byte, which names its filter, and every second one after that.
    rows = b"".join(part.reshape(shape)[:, ::2].copy().data for part, shape in zip(passes, shapes, strict=False))
    header = struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, interlace)
    low = SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", zlib.compress(rows, 0)) + _chunk(b"IEND", b"")
    image = Image.open(io.BytesIO(low), formats=["PNG"])
    samples = high.astype(np.uint16) << 8
    samples |= np.asarray(image.convert("RGBA") if image.mode == "LA" else image)
    return samples


def stated_white(content: bytes, values: np.ndarray) -> int | None:
    """By its significant bits, which PNG stretches to fill all 16. None if it names no fewer than that."""
    bits = max(next(_chunks(content, b"sBIT"), b"")[:1], default=16)
    if not 8 <= bits < 16:
        return None
    # Some writers leave the values unstretched. Stretched ones that are so dark have no low bits.
    is_unstretched = values.max() < 2**bits and (values % 2 ** (16 - bits) > 1).any()
    return 2**bits - 1 if is_unstretched else FULL_SCALE


def _chunks(content: bytes, kind: bytes) -> Iterator[bytes]:
    start = len(SIGNATURE) + 8
    while start <= len(content):
        length, found = struct.unpack_from(">I4s", content, start - 8)
        if found == kind:
            yield content[start : start + length]
        start += length + 12


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(content, zlib.crc32(kind)))
