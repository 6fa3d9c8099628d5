"""Choosing where cells run, so that what cannot work is refused before anything is written."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager

from dgdeploy.runtime.cluster.connection import connected
from dgdeploy.runtime.cluster.plan import plan_workers, require_any_gpu
from dgdeploy.workflows.sweep.cell import Cell
from dgdeploy.workflows.sweep.workers.cluster import run_cells_on_cluster
from dgdeploy.workflows.sweep.workers.placement import plan_places, require_jobs, usable_devices
from dgdeploy.workflows.sweep.workers.pool import run_cells

Endings = Generator[tuple[Cell, str | None]]
# From the unfinished cells and the number of all, to where they run and how they end. Cores are shared out by the
# number of all, so that a resumed cell keeps its thread count. It may refuse, and starts nothing until it is read.
Runner = Callable[[Sequence[Cell], int], tuple[str, Endings]]


@contextmanager
def runner_for(device: str, jobs: int | None, ray: str | None) -> Iterator[Runner]:
    require_jobs(jobs)
    if ray is None:
        devices = usable_devices(device)

        def here(pending: Sequence[Cell], total: int) -> tuple[str, Endings]:
            places = plan_places(devices, jobs, total)[: len(pending)]
            return ", ".join(place.device for place in places), run_cells(pending, places)

        yield here
        return
    require_any_gpu(device)
    with connected(ray) as machines:

        def there(pending: Sequence[Cell], total: int) -> tuple[str, Endings]:
            at_once = min(jobs or sum(bool(machine.cores) for machine in machines), total)
            share, count = plan_workers(machines, device, jobs, cpu_workers=at_once)
            where = f"{min(count, len(pending))} Ray worker(s) with {share} each"
            return where, run_cells_on_cluster(pending, share, count)

        yield there
