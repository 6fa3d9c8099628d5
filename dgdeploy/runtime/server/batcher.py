"""Decoding and scoring the images of many requests together."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dgdeploy.cores import usable_cores
from dgdeploy.data.pixels import load_pixels
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.results import Scores

log = logging.getLogger(__name__)

MOST_RUNNING = 2  # a full batch may queue behind another, as in `predict`, so that the device never waits

Image = bytes | np.ndarray  # a file's content, or one row of the model's input. Never a path.


class Entry(NamedTuple):
    answer: "asyncio.Future[list[Scores]]"
    scores: list[Any]  # the request's, with None for those still to come
    position: int
    image: Image


class Batcher:
    """Each thread does what is needed next: it runs the model if that is free, and otherwise decodes an image.

    So no timer fills a batch. It is what was decoded while the last one ran, and a lone image stays in one thread.
    """

    def __init__(self, classifier: Classifier, on_batch: Callable[[int], object]) -> None:
        self._classifier, self._on_batch = classifier, on_batch
        self._input, self._size = classifier.session.inputs[0].name, classifier.default_batch_size
        self._waiting, self._decoded = deque[Entry](), deque[Entry]()
        self._changed = threading.Condition(threading.Lock())
        self._running, self._closed = 0, False
        count = usable_cores() + MOST_RUNNING
        self._threads = [threading.Thread(target=self._work, name="batcher") for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, images: Sequence[Image]) -> "asyncio.Future[list[Scores]]":
        answer, scores = asyncio.get_running_loop().create_future(), [None] * len(images)
        with self._changed:
            self._waiting.extend(Entry(answer, scores, *numbered) for numbered in enumerate(images))
            self._changed.notify(len(images))
        return answer

    def withdraw(self, answer: "asyncio.Future[list[Scores]]") -> None:
        """Drop what is left of a request that nobody waits for."""
        answer.cancel()
        with self._changed:
            self._waiting = deque(entry for entry in self._waiting if entry.answer is not answer)
            self._decoded = deque(entry for entry in self._decoded if entry.answer is not answer)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._step():
            pass

    def _step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._can_run() or self._can_decode())
            if self._closed:
                return False
            if self._can_run():
                self._running += 1
                entries = [self._decoded.popleft() for _ in range(min(self._size, len(self._decoded)))]
                self._changed.notify(len(self._waiting) + self._can_run())
                task = partial(self._run, entries)
            else:
                task = partial(self._decode, self._waiting.popleft())
        task()
        return True

    def _can_run(self) -> bool:
        least = self._size if self._running or self._waiting else 1
        return self._running < MOST_RUNNING and len(self._decoded) >= least

    def _can_decode(self) -> bool:
        return bool(self._waiting) and len(self._decoded) < 2 * self._size

    def _decode(self, entry: Entry) -> None:
        try:
            if isinstance(entry.image, bytes):
                pixels = load_pixels(entry.image, self._classifier.info.preprocessing)
                entry = entry._replace(image=self._classifier.feeds(pixels[None])[self._input][0])
        except Exception as error:  # whatever one file does to a decoder, the others go on
            told = str(error) if isinstance(error, DgdeployError) else f"Cannot be read ({first_line(error)})."
            _hand_over([entry], [Scores(None, error=told)])
            return
        with self._changed:
            self._decoded.append(entry)

    def _run(self, entries: list[Entry]) -> None:
        try:
            outputs = self._classifier.session.run({self._input: np.array([entry.image for entry in entries])})
            results: Sequence[Scores | None] = self._classifier.scores(outputs)
        except Exception as error:  # the thread must outlive it, and the requests must hear of it
            log.warning("A batch of %d failed: %s", len(entries), first_line(error))
            results = [None] * len(entries)
        with self._changed:
            self._running -= 1
        self._on_batch(len(entries))
        _hand_over(entries, results)


def _hand_over(entries: list[Entry], results: Sequence[Scores | None]) -> None:
    with suppress(RuntimeError):  # the loop has closed, so nobody waits
        entries[0].answer.get_loop().call_soon_threadsafe(_deliver, entries, results)


def _deliver(entries: list[Entry], results: Sequence[Scores | None]) -> None:
    """A request is answered with no scores at all if the model failed on any of its images."""
    for (answer, scores, position, _), result in zip(entries, results, strict=True):
        scores[position] = result
        if not answer.done() and (result is None or None not in scores):
            answer.set_result(scores if result else [])
