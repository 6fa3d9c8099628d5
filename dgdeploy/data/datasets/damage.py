"""How NumPy, SciPy, torchvision and the decompressors report a damaged file of arrays."""

import zipfile
import zlib
from tokenize import TokenError

DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError, AssertionError, SyntaxError),
    *(ArithmeticError, MemoryError),  # from a header that gives an absurd shape
    *(TokenError, zipfile.BadZipFile, zlib.error),
)
