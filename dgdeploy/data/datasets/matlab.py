"""Numeric arrays from a little-endian MAT-file of level 5. SciPy's reader crashes the process on a damaged one."""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from dgdeploy.data.datasets.damage import reading

HEADER_BYTES, HEADER_END = 128, b"\x00\x01IM"  # the version, and the byte order
COMPRESSED = 15
NUMERIC_CLASSES = range(6, 16)  # what MATLAB shows. It stores whole numbers in the smallest type that holds them
NUMBER_TYPES = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8", 12: "<i8", 13: "<u8"}
NAME_WITHIN = 1024  # bytes of a variable, so that the others need not be unpacked


def matlab_array(file: Path, name: str) -> np.ndarray:
    with reading(file):
        content = np.memmap(file, mode="r").data
        if content[HEADER_BYTES - len(HEADER_END) : HEADER_BYTES] != HEADER_END:
            raise ValueError("it is not a MAT-file of level 5")
        for kind, variable in _elements(content[HEADER_BYTES:], padding=1):
            packed = kind == COMPRESSED
            start = _matrix_in(zlib.decompressobj().decompress(variable[:NAME_WITHIN])) if packed else variable
            [(_, own_name)] = islice(_elements(start), 2, 3)
            if own_name == name.encode():
                return _array(_matrix_in(zlib.decompress(variable)) if packed else variable)
        raise ValueError(f"it has no array {name}")


def _matrix_in(unpacked: bytes) -> memoryview:
    return memoryview(unpacked)[8:]  # past its tag


def _array(matrix: memoryview) -> np.ndarray:
    (_, flags), (_, shape), _name, (kind, numbers) = _elements(matrix)
    if flags[0] not in NUMERIC_CLASSES or kind not in NUMBER_TYPES:
        raise ValueError("an array does not hold numbers")
    # A copy, so that the file does not stay mapped.
    return np.frombuffer(numbers, NUMBER_TYPES[kind]).reshape(np.frombuffer(shape, "<i4"), order="F").copy("K")


def _elements(content: memoryview, padding: int = 8) -> Iterator[tuple[int, memoryview]]:
    """Each one's type and bytes. Up to four bytes may be kept in the tag itself."""
    while content:
        kind, short_length, length = struct.unpack_from("<HHI", content)
        yield kind, content[4 : 4 + short_length] if short_length else content[8 : 8 + length]
        content = content[8 if short_length else 8 + length + -length % padding :]
