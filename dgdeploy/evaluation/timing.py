"""Latency and throughput, from NumPy arrays to NumPy arrays: copies to and from a GPU count, and decoding does not."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.noise import noise_feeds
from dgdeploy.manifest import TensorSpec
from dgdeploy.progress import progress
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.feeds import has_batch, shape_text
from dgdeploy.runtime.session import Session

WARM_UP_RUNS = 3  # the first plans for the shape, the second captures a CUDA graph, the third replays it
TURNS = 5
DEFAULT_BATCH_SIZES = (1, 32)

Clock = Callable[[], float]


@dataclass(frozen=True)
class Timing:
    batch_size: int
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    throughput: float  # rows per second, over all the runs

    @classmethod
    def of(cls, batch_size: int, seconds: Sequence[float]) -> "Timing":
        p50, p90, p99 = (1000 * float(value) for value in np.percentile(seconds, [50, 90, 99]))
        return cls(batch_size, len(seconds), p50, p90, p99, batch_size * len(seconds) / sum(seconds))


def time_at_batch_sizes(
    sessions: Sequence[Session], batch_sizes: Sequence[int] | None = None, seconds: float = 1.0
) -> list[tuple[Session, Timing]]:
    """Time every model at each size. Without `batch_sizes`, each is timed at the nearest sizes that it takes."""
    groups: dict[int, list[Session]] = {}
    for session in sessions:
        fixed = fixed_batch_size(session.inputs)
        for size in set(batch_sizes or ([fixed] if fixed else map(session.nearest_batch, DEFAULT_BATCH_SIZES))):
            groups.setdefault(size, []).append(session)
    results: list[tuple[Session, Timing]] = []
    with progress("Timing", total=len(groups)) as advance:
        for size, group in sorted(groups.items()):
            results += zip(group, time_side_by_side(group, size, seconds), strict=True)
            advance(1)
    return results


def time_side_by_side(
    sessions: Sequence[Session], batch_size: int, seconds: float = 1.0, clock: Clock = time.perf_counter
) -> list[Timing]:
    """Time each model for about `seconds`. They take turns, so that a change in heat or load falls on all alike."""
    feeds = [generated_feeds(session.inputs, batch_size) for session in sessions]
    for session, feed in zip(sessions, feeds, strict=True):
        for _ in range(WARM_UP_RUNS):
            session.run(feed)
    durations: list[list[float]] = [[] for _ in sessions]
    for _ in range(TURNS):
        for session, feed, taken in zip(sessions, feeds, durations, strict=True):
            taken += _turn(session, feed, seconds / TURNS, clock)
    return [Timing.of(batch_size, taken) for taken in durations]


def fixed_batch_size(inputs: Sequence[TensorSpec]) -> int | None:
    """The only batch size that a model takes, or None if it takes any."""
    if any(map(has_batch, inputs)):
        return None
    return next((spec.shape[0] for spec in inputs if spec.shape), 1)


def generated_feeds(inputs: Sequence[TensorSpec], batch_size: int) -> Tensors:
    fixed = fixed_batch_size(inputs)
    if batch_size < 1 or fixed not in (None, batch_size):
        raise DgdeployError(
            f"A model cannot take a batch of {batch_size}", f"Use a batch size of {fixed or '1 or more'}."
        )
    for spec in inputs:
        if None in spec.shape[1:]:
            raise DgdeployError(
                f"The input {spec.name!r} has shape {shape_text(spec.shape)}, so its size is not known",
                "Export it with only the batch axis dynamic.",
            )
    # Other integers are zeros, which are valid as indices too.
    ranges = {
        spec.name: (0, 255 if spec.dtype == "uint8" else int(np.issubdtype(spec.dtype, np.floating))) for spec in inputs
    }
    try:
        return noise_feeds(inputs, ranges, batch_size, seed=0)
    except (MemoryError, ValueError) as error:
        raise DgdeployError(f"A batch of {batch_size} does not fit in memory", "Use a smaller one.") from error


def _turn(session: Session, feeds: Tensors, seconds: float, clock: Clock) -> list[float]:
    marks = [clock()]
    while len(marks) == 1 or marks[-1] - marks[0] < seconds:
        session.run(feeds)
        marks.append(clock())
    return np.diff(marks).tolist()
