"""How many workers a cluster takes, and what each reserves."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.device import asked_gpu_index


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int


@dataclass(frozen=True)
class Share:
    """What one worker reserves."""

    cores: int
    gpu: bool

    def places_on(self, machines: Sequence[Machine]) -> int:
        return sum(min(each.cores // self.cores, each.gpus if self.gpu else each.cores) for each in machines)

    def __str__(self) -> str:
        return "a GPU and " * self.gpu + f"{self.cores} core(s)"


def require_any_gpu(device: str) -> None:
    if asked_gpu_index(device) is not None and device != "cuda":
        raise DgdeployError(f"--device {device} names one GPU, and Ray deals them out itself", "Pass --device cuda.")


def plan_workers(
    machines: Sequence[Machine], device: str, most: int | None, *, cpu_workers: int | None = None
) -> tuple[Share, int]:
    """A worker per GPU. On processors, one per core, or else `cpu_workers` that are as wide as they can be."""
    usable = [each for each in machines if each.cores]
    with_gpus = [each for each in usable if each.gpus]
    if with_gpus and device != "cpu":
        share = Share(max(min(each.cores // each.gpus for each in with_gpus), 1), gpu=True)
    elif device == "cuda":
        raise DgdeployError("This needs a GPU, and the Ray cluster has none", "Add a machine with one, or use the CPU.")
    else:
        share = Share(_cores_asked_for() or (_widest(usable, cpu_workers) if cpu_workers else 1), gpu=False)
    if not (places := share.places_on(usable)):
        raise DgdeployError(
            f"No machine of the Ray cluster offers {share}",
            "Start one with a higher --num-cpus" + ", or lower OMP_NUM_THREADS" * (share.cores > 1) + ".",
        )
    return share, min(places, most or places, places if share.gpu else cpu_workers or places)


def _cores_asked_for() -> int:
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return int(threads) if threads.isdecimal() else 0


def _widest(machines: Sequence[Machine], workers: int) -> int:
    widths = range(1, max((each.cores for each in machines), default=0) + 1)
    return max((cores for cores in widths if Share(cores, gpu=False).places_on(machines) >= workers), default=1)
