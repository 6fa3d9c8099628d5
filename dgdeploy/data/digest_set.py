"""A set of content digests as short text, so that a model can recognise its images without holding them.

Each digest is reduced to a bucket and a remainder, with as many buckets as digests. The sorted buckets then take two
bits each (Elias-Fano coding), and the chance of a false match depends on the remainder's width alone.
"""

import base64
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from dgdeploy.errors import DgdeployError

HEADER = struct.Struct("<IB")  # the number of digests, and the bytes in a remainder
MOST_WITH_THREE_BYTES = 2_000_000  # a false match is 1 in 17 million with three, and 1 in 66,000 with two


def encode_digests(digests: Iterable[str]) -> str:
    numbers = np.unique(_numbers(filter(None, digests)))
    if not (count := len(numbers)):
        return ""
    width = 3 if count <= MOST_WITH_THREE_BYTES else 2
    reduced = np.sort(_reduced(numbers, count, width))
    marks = np.zeros(2 * count, np.uint8)
    marks[(reduced >> 8 * width) + np.arange(count)] = 1
    remainders = reduced.astype("<i8").view(np.uint8).reshape(count, 8)[:, :width]
    return base64.b64encode(HEADER.pack(count, width) + remainders.tobytes() + np.packbits(marks).tobytes()).decode()


def joined_sets(*encoded: str | None) -> str:
    return " ".join(filter(None, encoded))


def among(digests: Sequence[str], encoded: str | None) -> np.ndarray:
    """Whether each digest is in the set, or in any of the joined sets. An empty digest is in none."""
    found = np.zeros(len(digests), bool)
    readable = np.flatnonzero(list(map(bool, digests)))
    numbers = _numbers(filter(None, digests))
    for text in (encoded or "").split():
        members, width = _decoded(text)
        found[readable] |= np.isin(_reduced(numbers, len(members), width), members)
    return found


def _decoded(text: str) -> tuple[np.ndarray, int]:
    try:
        content = base64.b64decode(text, validate=True)
        count, width = HEADER.unpack_from(content)
        remainders, marks = np.split(np.frombuffer(content, np.uint8, offset=HEADER.size), [count * width])
        places = np.flatnonzero(np.unpackbits(marks))
        if width not in {2, 3} or not 0 < count == len(places):
            raise ValueError("its parts differ in length")
    except (ValueError, struct.error) as error:
        raise DgdeployError(
            "The model's record of its images is damaged", "Copy the model again, or make it again."
        ) from error
    buckets = places - np.arange(count)
    return (buckets << 8 * width) + remainders.reshape(count, width) @ 256 ** np.arange(width), width


def _numbers(digests: Iterable[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(digests)), ">u8")


def _reduced(numbers: np.ndarray, count: int, width: int) -> np.ndarray:
    return (numbers % np.uint64(count << 8 * width)).astype(np.int64)
