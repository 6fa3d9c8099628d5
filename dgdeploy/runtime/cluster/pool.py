"""A stream of chunks through Ray actors, with the answers in order and few chunks under way at once.

Ray's own restarts would hold a chunk until its actor had a machine again. Here it goes to any worker that is ready.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dgdeploy.errors import DgdeployError
from dgdeploy.runtime.cluster.connection import ATTEMPTS, WorkerDiedError, first_finished, result_of

log = logging.getLogger(__name__)

QUEUED_PER_WORKER = 2  # so that it has the next at hand
HELD_PER_WORKER = 4  # chunks that are read and not yet handed on, which one slow worker would otherwise pile up


@dataclass
class Chunk:
    inputs: Sequence[object]
    call: Any = None  # None while it waits for a worker
    answer: Any = None
    deaths: int = 0
    sign_of_life: Any = None  # a call that its worker answers just before starting on it


class Pool:
    """`start` makes an actor with two methods: `load()`, which is called first, and `work(inputs, *arguments)`."""

    def __init__(self, start: Callable[[], Any], count: int) -> None:
        self._start, self._count = start, count
        self._loading: dict[Any, Any] = {}  # actors, by their call to `load`
        self._queues: dict[Any, list[Chunk]] = {}  # by actor, for those that are ready
        self._failed_starts = 0  # in a row

    def wait_for_one(self) -> Any:
        """Start the workers, and return what the first to be ready got from `load`."""
        for _ in range(self._count):
            self._add_worker()
        while not self._queues:
            loaded = self._admit(first_finished(list(self._loading)))
        return loaded

    def map(self, chunks: Iterable[Sequence[object]], *arguments: object) -> Iterator[Any]:
        """One map must end before the next starts."""
        unread = map(Chunk, chunks)
        held: list[Chunk] = []
        while True:
            held += islice(unread, max(HELD_PER_WORKER * max(len(self._queues), 1) - len(held), 0))
            if not held:
                return
            self._deal((chunk for chunk in held if chunk.call is None), arguments)
            if held[0].answer is None:
                self._take_one_ending()
            else:
                yield held.pop(0).answer

    def _deal(self, chunks: Iterator[Chunk], arguments: Sequence[object]) -> None:
        for depth in range(QUEUED_PER_WORKER):
            free = [actor for actor, queue in self._queues.items() if len(queue) == depth]
            for actor, chunk in zip(free, chunks, strict=False):
                chunk.sign_of_life = actor.__ray_ready__.remote() if chunk.deaths else None
                chunk.call = actor.work.remote(chunk.inputs, *arguments)
                self._queues[actor].append(chunk)

    def _take_one_ending(self) -> None:
        working = {queue[0].call: actor for actor, queue in self._queues.items() if queue}
        call = first_finished([*self._loading, *working])
        if call in self._loading:
            self._admit(call)
            return
        queue = self._queues[working[call]]
        try:
            queue[0].answer = result_of(call)
            del queue[0]
        except WorkerDiedError:
            _blame(queue[0])
            log.warning("A Ray worker died. It is replaced as soon as the cluster has room, and its work is done again")
            for chunk in self._queues.pop(working[call]):
                chunk.call = None
            self._add_worker()

    def _add_worker(self) -> None:
        actor = self._start()
        self._loading[actor.load.remote()] = actor

    def _admit(self, call: Any) -> Any:
        actor = self._loading.pop(call)
        try:
            loaded = result_of(call)
        except WorkerDiedError as error:
            self._failed_starts += 1
            if self._failed_starts == ATTEMPTS * self._count:
                raise DgdeployError(
                    f"Ray workers keep dying as they start ({error})",
                    "Check that dgdeploy runs on every machine. If memory ran out, lower --jobs.",
                ) from error
            return self._add_worker()
        self._queues[actor], self._failed_starts = [], 0
        return loaded


def _blame(chunk: Chunk) -> None:
    try:
        if chunk.sign_of_life is not None:
            result_of(chunk.sign_of_life)
    except WorkerDiedError:
        return  # it was dead already: a lost machine leaves many such workers
    chunk.deaths += 1
    if chunk.deaths == ATTEMPTS:
        raise DgdeployError(
            f"{ATTEMPTS} Ray workers died on the inputs from {chunk.inputs[0]} to {chunk.inputs[-1]}",
            "If memory ran out, lower --jobs or --batch-size. Otherwise try those inputs without --ray.",
        )
