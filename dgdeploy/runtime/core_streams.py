"""A long job on a CPU, with each core running its own images from start to end.

Cores that share every layer wait for each other after each, pass maps between their caches, and idle through the
operators that use one core. That is still the quickest way through a small batch, so a session keeps both.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from dgdeploy.errors import first_line
from dgdeploy.runtime.backends.base import Backend, Pending, Tensors

log = logging.getLogger(__name__)

PASSES_BEFORE_LOADING = 16  # a shorter job would not repay loading the model a second time
HELD_PER_CORE = 4  # parts of batches: enough for two passes, and little to copy or to wait for after Ctrl-C


class CoreStreams:
    def __init__(self, load: Callable[[], Backend], cores: int) -> None:
        self.cores = cores
        self._load: Callable[[], Backend] | None = load
        self._backend: Backend | None = None
        self._passes, self._lock = 0, threading.Lock()
        self._pool = ThreadPoolExecutor(cores, thread_name_prefix="model")
        self._room = threading.Semaphore(HELD_PER_CORE * cores)

    def worth_using(self, passes: int) -> bool:
        """Count a batch's full passes, and load the model once the job has proved long."""
        with self._lock:
            self._passes += passes
            if self._load and self._passes >= PASSES_BEFORE_LOADING:
                load, self._load = self._load, None
                try:
                    self._backend = load()
                except Exception as error:  # streams only save time, so the job goes on without
                    log.info("Running without a stream for each core: %s", first_line(error))
        return self._backend is not None

    def submit(self, feeds: Tensors) -> Pending:
        """Waits while the cores have enough work."""
        assert self._backend
        copies = {name: array.copy() for name, array in feeds.items()}  # the caller may reuse its own
        self._room.acquire()
        try:
            outputs = self._pool.submit(self._backend.run, copies)
        except BaseException:
            self._room.release()
            raise
        outputs.add_done_callback(lambda _: self._room.release())
        return outputs.result

    def close(self) -> None:
        """What was submitted is finished first, as on any backend."""
        with self._lock:
            self._load = None
        self._pool.shutdown()
        if self._backend:
            self._backend.close()
