"""Running cells, in order, as tasks on a Ray cluster that shares the data and the sweep's folder."""

import logging
import sys
from collections.abc import Generator, Sequence
from itertools import islice
from logging.handlers import BufferingHandler
from typing import Any

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.cluster.connection import (
    ATTEMPTS,
    SHARE_PATHS,
    Setting,
    WorkerDiedError,
    first_finished,
    note_if_taken,
    reserving,
    result_of,
    this_worker,
)
from dgdeploy.runtime.cluster.plan import Share
from dgdeploy.workflows.sweep.cell import Cell, is_busy, run_cell
from dgdeploy.workflows.sweep.folder import PLAN
from dgdeploy.workflows.sweep.workers.worker import IF_IT_DIED, outcome_of

log = logging.getLogger(__name__)


def run_cells_on_cluster(cells: Sequence[Cell], share: Share, count: int) -> Generator[tuple[Cell, str | None]]:
    """Yield each cell as it ends, with its error if it failed. Ray runs a cell again if its worker dies."""
    import ray

    if cells:
        note_if_taken(share)
    task = ray.remote(max_retries=ATTEMPTS - 1, **reserving(share))(_run)
    waiting = iter(sorted(cells, key=lambda cell: is_busy(cell.run)))  # those that another command has go last
    running: dict[Any, Cell] = {}
    while True:
        running |= {task.remote(Setting(share), cell): cell for cell in islice(waiting, count - len(running))}
        if not running:
            return
        call = first_finished(list(running))
        cell = running.pop(call)
        yield cell, _ending(call, cell)


def _ending(call: Any, cell: Cell) -> str | None:
    try:
        error, messages = result_of(call)
    except WorkerDiedError:
        return f"Its worker died {ATTEMPTS} times. {IF_IT_DIED}"
    for level, message in messages:
        log.log(level, "%s: %s", cell.name, message)
    return error


def _run(setting: Setting, cell: Cell) -> tuple[str | None, list[tuple[int, str]]]:
    """In a worker. What it raises stops the sweep, and what it returns is the cell's own."""
    setting.enter()
    for path in (cell.data, cell.folder.path / PLAN):
        if not path.exists():
            raise DgdeployError(f"{this_worker()} cannot see {path}", SHARE_PATHS)
    kept, ours = BufferingHandler(sys.maxsize), logging.getLogger("dgdeploy")  # a full one drops all that it holds
    kept.addFilter(lambda record: record.levelno != logging.INFO)  # progress is stale by the time it would arrive
    ours.handlers = [kept]
    ours.setLevel(logging.DEBUG)
    error = outcome_of(lambda: run_cell(cell, "cuda" if setting.share.gpu else "cpu"))
    return error, [(record.levelno, record.getMessage()) for record in kept.buffer]
