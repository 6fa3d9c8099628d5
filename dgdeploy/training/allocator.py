"""Reusing the memory of one step for the next, as PyTorch does on a GPU.

glibc hands each large block back to the system when it is freed, so that every feature map is faulted in anew.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # as malloc.h numbers them
KEEPING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}
# Once set, the thresholds no longer adapt, so they are left where a program with large arrays takes them.
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
