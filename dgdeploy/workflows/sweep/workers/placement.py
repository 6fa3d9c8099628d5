"""How many workers there are, and what each may use."""

import os
from dataclasses import dataclass

from dgdeploy.cores import usable_cores
from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.device import find_driver, resolve_device


@dataclass(frozen=True)
class Place:
    device: str  # "cpu" or "cuda:N"
    threads: str  # as OMP_NUM_THREADS takes it


def usable_devices(device: str) -> list[str]:
    """Every GPU for "auto" and "cuda"; otherwise the one device that was named."""
    resolved = resolve_device(device)
    if resolved == "cpu" or device not in ("auto", "cuda"):
        return [resolved]
    return [f"cuda:{index}" for index in range(len(find_driver().gpus))]


def require_jobs(jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise DgdeployError(f"--jobs is {jobs}", "Ask for at least 1.")


def plan_places(devices: list[str], jobs: int | None, cells: int) -> list[Place]:
    """By default a worker per device. More are dealt to the devices in turn, and all share the cores equally."""
    count = min(jobs or len(devices), cells)
    # Shares stay equal when the cores do not divide, since the thread count changes a run's rounding.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(usable_cores() // max(count, 1), 1))
    return [Place(devices[index % len(devices)], threads) for index in range(count)]
