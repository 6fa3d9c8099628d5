"""How NumPy, torchvision and the decompressors report a damaged file of arrays."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

from dgdeploy.errors import DgdeployError, first_line

DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError, AssertionError, SyntaxError),
    *(ArithmeticError, MemoryError),  # from a header that gives an absurd shape
    *(TokenError, zipfile.BadZipFile, zlib.error, struct.error),
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """For a file of a published data set."""
    try:
        yield
    except ImportError as error:
        raise DgdeployError(f"Reading {path} needs {error.name}", "Install the full dgdeploy package.") from error
    except DAMAGE as error:
        reason = first_line(error).partition(". You can use download")[0]
        raise DgdeployError(f"{path} is not as it was published ({reason})", "Download it again.") from error
