"""Two lanes, so that one batch is copied while another is computed."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

from dgdeploy.errors import DgdeployError, is_out_of_memory, session_closed
from dgdeploy.runtime.backends.base import Pending, Tensors
from dgdeploy.runtime.backends.cuda.driver import Context
from dgdeploy.runtime.backends.cuda.lane import Kernel, Lane

log = logging.getLogger(__name__)

LANES = 2


class Pipeline:
    """Results may be waited for in any order, from any thread, or never.

    The second lane doubles the memory for activations, so it opens only when a batch finds the first one busy.
    """

    def __init__(self, context: Context, make_kernel: Callable[[], Kernel]) -> None:
        self._context = context
        self._make_kernel: Callable[[], Kernel] | None = make_kernel
        # Two locks, taken in this order, so that one thread can start a batch while another waits for the GPU.
        self._starting, self._finishing = threading.Lock(), threading.Lock()
        self._busy: deque[tuple[Lane, Future[Tensors]]] = deque()
        self._unopened = LANES - 1
        with context.current():
            self._idle = [Lane(make_kernel())]

    def submit(self, feeds: Tensors) -> Pending:
        result: Future[Tensors] = Future()
        with self._starting, self._context.current():
            if self._make_kernel is None:
                raise session_closed()
            lane = (None if self._idle else self._started_on_new_lane(feeds)) or self._started_on_free_lane(feeds)
            self._busy.append((lane, result))
        return lambda: self._wait(result)

    def close(self) -> None:
        with self._starting, self._finishing, self._context.current():
            while self._busy:
                self._finish_oldest()
            while self._idle:
                self._idle.pop().close()
            self._make_kernel = None  # what it holds on the GPU, such as weights, goes while the context is current

    def _started_on_new_lane(self, feeds: Tensors) -> Lane | None:
        """Another lane only saves time, so a GPU without the memory for one goes on without."""
        if not (self._unopened and self._make_kernel):
            return None
        try:
            with ExitStack() as on_failure:
                lane = Lane(self._make_kernel())
                on_failure.callback(lane.close)
                lane.start(feeds)
                on_failure.pop_all()
        except DgdeployError as error:
            if not is_out_of_memory(error.cause):
                raise
            self._unopened = 0
            log.info("Running one batch at a time: %s", error.cause)
            return None
        self._unopened -= 1
        return lane

    def _started_on_free_lane(self, feeds: Tensors) -> Lane:
        if not self._idle:
            with self._finishing:
                if not self._idle:  # the thread that held the lock may have freed one
                    self._finish_oldest()
        lane = self._idle.pop()
        try:
            lane.start(feeds)
        except BaseException:
            self._idle.append(lane)
            raise
        return lane

    def _wait(self, result: Future[Tensors]) -> Tensors:
        while not result.done():
            with self._finishing, self._context.current():
                if not result.done():
                    self._finish_oldest()
        return result.result()

    def _finish_oldest(self) -> None:
        lane, result = self._busy[0]
        if not result.done():  # as it is if Ctrl-C came just after
            try:
                result.set_result(lane.finish())
            except Exception as error:  # it belongs to whoever waits for this batch
                result.set_exception(error)
        self._idle.append(self._busy.popleft()[0])
