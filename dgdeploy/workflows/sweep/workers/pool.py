"""Running cells, in order, on worker processes that last from one cell to the next."""

import json
import logging
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock

from dgdeploy.errors import how_it_ended
from dgdeploy.runtime.backends.tensorrt.child import child_environment
from dgdeploy.tables import printable
from dgdeploy.workflows.sweep.cell import Cell, is_busy, run_cell
from dgdeploy.workflows.sweep.workers import worker
from dgdeploy.workflows.sweep.workers.placement import Place

log = logging.getLogger(__name__)


class Worker:
    """The parent's end of a worker process. One that dies is replaced at the next call."""

    def __init__(self, place: Place) -> None:
        self.device = "cpu" if place.device == "cpu" else "cuda:0"  # it sees no other GPU than its own
        self.child_environment = child_environment(place.device) | {
            "OMP_NUM_THREADS": place.threads,
            "PYTHONIOENCODING": "utf-8:backslashreplace",
        }
        self._process: subprocess.Popen[bytes] | None = None
        self._closed, self._lock = False, Lock()

    def call(self, name: str, function: Callable[[], object]) -> str | None:
        """Returns what went wrong, if anything did."""
        with self._lock:
            if self._closed:
                return "The sweep was stopped"
            # A fresh interpreter, not multiprocessing, which would run the caller's script a second time.
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", worker.__file__],
                env=self.child_environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        error = _follow(process, name, function)
        if error and (self.device != "cpu" or process.poll() is not None):  # a CUDA error outlasts its cell
            self.stop()
        return error

    def kill(self) -> None:
        """End the call in progress, from another thread, and refuse later ones."""
        with self._lock:
            self._closed = True
            if self._process:
                self._process.kill()

    def stop(self) -> None:
        with self._lock:
            if self._process:
                with suppress(BrokenPipeError), self._process:
                    self._process.kill()
            self._process = None


def _follow(process: "subprocess.Popen[bytes]", name: str, function: Callable[[], object]) -> str | None:
    assert process.stdin
    with suppress(BrokenPipeError):  # its exit status says why
        process.stdin.write(pickle.dumps(function).hex().encode() + b"\n")
        process.stdin.flush()
    for raw in process.stdout or ():
        line = raw.decode(errors="replace").rstrip()
        if line.startswith(worker.OUTCOME):
            return json.loads(line.removeprefix(worker.OUTCOME))
        if line.startswith(worker.WARNING):
            log.warning("%s: %s", name, printable(line.removeprefix(worker.WARNING)))
        elif line:
            log.log(logging.DEBUG if line.startswith(worker.DETAIL) else logging.INFO, "%s: %s", name, printable(line))
    return f"Its worker {how_it_ended(process.wait())}. {worker.IF_IT_DIED}"


def run_cells(cells: Sequence[Cell], places: Sequence[Place]) -> Generator[tuple[Cell, str | None]]:
    """Yield each cell as it ends, with its error if it failed. Closing the iterator ends the workers."""
    workers = [Worker(place) for place in places]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for each in workers:
        idle.put(each)
    busy_elsewhere: list[Cell] = []

    def run_unless_busy(cell: Cell) -> tuple[Cell, str | None] | None:
        if is_busy(cell.run):  # another command has it, so this worker's time is better spent on the next
            busy_elsewhere.append(cell)
            return None
        return run(cell)

    def run(cell: Cell) -> tuple[Cell, str | None]:
        chosen = idle.get()
        try:
            return cell, chosen.call(cell.name, partial(run_cell, cell, chosen.device))
        finally:
            idle.put(chosen)

    threads = ThreadPoolExecutor(max(len(workers), 1))
    try:
        for attempt, queue in ((run_unless_busy, cells), (run, busy_elsewhere)):
            for ended in as_completed([threads.submit(attempt, cell) for cell in queue]):
                if outcome := ended.result():
                    yield outcome
    finally:
        for each in workers:
            each.kill()
        threads.shutdown(cancel_futures=True)
        for each in workers:
            each.stop()
