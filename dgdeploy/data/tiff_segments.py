"""Decoding a TIFF's page with tifffile, after Pillow has decompressed its strips or tiles.

tifffile needs imagecodecs for LZW, which is too large for an edge device, and sets no limit on what Deflate unpacks.
"""

import io
import math
import struct
import zlib
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from dgdeploy.data.limits import require_within_limits

Tag = ExifTags.Base

DEFLATE = 8
LOSSLESS = {5, DEFLATE, 32946, 32773, 34925, 50000}  # LZW, Deflate's two numbers, PackBits, LZMA and Zstandard
LONG = 4  # a tag's type


def page_values(tiff: Any, index: int, size: tuple[int, int]) -> np.ndarray:
    """As (height, width, samples)."""
    page = tiff.pages[index]
    if (page.imagewidth, page.imagelength) != size or page.shaped != tiff.pages.first.shaped:
        raise ValueError("its channels differ in size")
    if page.is_tiled:
        require_within_limits(page.tilewidth, page.tilelength)
    ends = [start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) != math.prod(page.chunked) or max(ends) > tiff.filehandle.size:  # tifffile would fill in zeros
        raise EOFError("image file is truncated")
    if page.compression in LOSSLESS:
        page = _decompressed_page(tiff, index)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)


def _decompressed_page(tiff: Any, index: int) -> Any:
    """The page in a copy of the file, whose tags point to plain segments that are added at its end."""
    import tifffile

    tiff.filehandle.seek(0)
    content = tiff.filehandle.read()
    copy = io.BytesIO(content)
    with tifffile.TiffFile(copy, mode="r+") as edited:
        page: Any = edited.pages[index]
        starts, counts = [], []
        for number, (start, count) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
            segment = content[start : start + count]
            if segment:  # a sparse file leaves out its empty ones
                segment = zlib.compress(_decompressed(segment, page.compression, *_shape(page, number)), 0)
            starts.append(copy.seek(0, io.SEEK_END))
            counts.append(copy.write(segment))
        kind = "Tile" if page.is_tiled else "Strip"
        page.tags[f"{kind}Offsets"].overwrite(starts, dtype=LONG)
        page.tags[f"{kind}ByteCounts"].overwrite(counts, dtype=LONG)
        page.tags["Compression"].overwrite(DEFLATE)  # at level 0. Only compressed segments may have a predictor
    copy.seek(0)
    return tifffile.TiffFile(copy).pages[index]


def _shape(page: Any, number: int) -> tuple[int, int]:
    """A segment's rows, and the bytes in each. The last strip of a plane may be short."""
    if page.is_tiled:
        rows, width = page.tilelength, page.tilewidth
    else:
        top = number % math.ceil(page.imagelength / page.rowsperstrip) * page.rowsperstrip
        rows, width = min(page.rowsperstrip, page.imagelength - top), page.imagewidth
    return rows, math.ceil(width * page.shaped[-1] * page.bitspersample / 8)


def _decompressed(segment: bytes, compression: int, rows: int, row_bytes: int) -> bytes:
    """Pillow is shown the segment as a grey TIFF with a pixel for each byte."""
    tags = {
        Tag.ImageWidth: row_bytes,
        Tag.ImageLength: rows,
        Tag.BitsPerSample: 8,
        Tag.Compression: compression,
        Tag.PhotometricInterpretation: 1,
        Tag.StripOffsets: 8,
        Tag.StripByteCounts: len(segment),
    }
    entries = b"".join(struct.pack("<HHII", tag, LONG, 1, value) for tag, value in tags.items())
    file = b"II*\0" + struct.pack("<I", 8 + len(segment)) + segment + struct.pack("<H", len(tags)) + entries + bytes(4)
    return Image.open(io.BytesIO(file), formats=["TIFF"]).tobytes()
