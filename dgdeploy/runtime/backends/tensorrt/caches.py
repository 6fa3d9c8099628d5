"""What TensorRT measured or compiled, kept for the next process. Only speed is lost where it cannot be kept."""

import os
import re
from contextlib import suppress
from pathlib import Path

from dgdeploy.files import sha256, write_bytes

CHECKSUM_LENGTH = 64


def read_cache(name: str) -> bytes:
    """Empty if it is missing or damaged. A cache holds compiled code, which TensorRT would run as it is."""
    with suppress(OSError, RuntimeError):  # the second where the user has no home folder
        stored = _path(name).read_bytes()
        if stored[:CHECKSUM_LENGTH] == sha256(content := stored[CHECKSUM_LENGTH:]).encode():
            return content
    return b""


def write_cache(name: str, content: bytes) -> None:
    with suppress(OSError, RuntimeError):
        write_bytes(_path(name), sha256(content).encode() + content)


def _path(name: str) -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return caches / "dgdeploy" / re.sub(r"[^\w.]+", "-", name)
