"""A long job on a CPU, with each core running its own images from start to end.

Cores that share every layer wait for each other after each, pass maps between their caches, and idle through the
operators that use one core. That is still the quickest way through a small batch, so a session keeps both.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from dgdeploy.runtime.backends.base import Backend, Pending, Tensors

PASSES_BEFORE_LOADING = 16  # a shorter job would not repay loading the model a second time


class CoreStreams:
    def __init__(self, load: Callable[[], Backend], cores: int) -> None:
        self.cores, self._load = cores, load
        self._backend: Backend | None = None
        self._passes, self._lock = 0, threading.Lock()
        self._pool = ThreadPoolExecutor(cores, thread_name_prefix="model")

    def worth_using(self, passes: int) -> bool:
        """Count a batch's full passes, and load the model once the job has proved long."""
        with self._lock:
            self._passes += passes
            if not self._backend and self._passes >= PASSES_BEFORE_LOADING:
                self._backend = self._load()
        return self._backend is not None

    def submit(self, feeds: Tensors) -> Pending:
        assert self._backend
        copies = {name: array.copy() for name, array in feeds.items()}  # the caller may reuse its own
        return self._pool.submit(self._backend.run, copies).result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._backend:
            self._backend.close()
