"""How many cores this process may keep busy. Every pool of threads or workers takes its size from here."""

import math
import os
from functools import cache
from pathlib import Path

CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # as `docker run --cpus` and Kubernetes set it

_reserved: int | None = None


def usable_cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(visible, _reserved or visible, _quota(CONTAINER_QUOTA) or visible)


def use_at_most(cores: int) -> None:
    """For a scheduler that reserves a number of cores and no particular ones."""
    global _reserved
    _reserved = cores


@cache
def _quota(file: Path) -> int | None:
    allowed, period = file.read_text().split() if file.exists() else ("max", "")
    return None if allowed == "max" else math.ceil(int(allowed) / int(period))
