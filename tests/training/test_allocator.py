import platform
import subprocess
import sys

import pytest

from dgdeploy.training import allocator

SCRIPT = """
import os, runpy, sys
def held_after_use():
    len(b"x" * 200_000_000)
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") > 150_000_000
with runpy.run_path(sys.argv[1])["keeping_freed_memory"]():
    during = held_after_use()
print(during, held_after_use())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_memory_is_kept_while_training_and_given_back_after():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, allocator.__file__], text=True) == "True False\n"
