"""Timing contenders against each other, in turns, so that a busy moment costs them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypedDict

SETTLE_SECONDS = 0.05  # lets the last contender's worker threads stop spinning
TURN_SECONDS = 0.05  # a quicker call is repeated
SLOW_SECONDS = 10  # warming up is a negligible part of so long a call, so the first one counts

Call = Callable[[], object]
Clock = Callable[[], float]


class Timed(TypedDict):
    seconds: float  # per call: the median of the turns
    turns: list[float]


def interleaved(
    contenders: Mapping[str, Call], rounds: int, allowance: float, clock: Clock = time.perf_counter
) -> dict[str, Timed]:
    """Each contender has a turn in every round, or in as many as fit its `allowance` of seconds, evenly spread."""
    first = {name: _turn(call, clock) for name, call in contenders.items()}
    turns = {name: [seconds] if seconds > SLOW_SECONDS else [] for name, seconds in first.items()}
    wanted = {name: max(min(int(allowance / first[name]), rounds), 1) - len(turns[name]) for name in contenders}
    for done in range(rounds):
        for name, call in contenders.items():
            if (done + 1) * wanted[name] // rounds > done * wanted[name] // rounds:
                turns[name].append(_turn(call, clock))
    return {name: Timed(seconds=statistics.median(taken), turns=taken) for name, taken in turns.items()}


def _turn(call: Call, clock: Clock) -> float:
    time.sleep(SETTLE_SECONDS)
    start, calls = clock(), 0
    while (taken := clock() - start) < TURN_SECONDS or not calls:
        call()
        calls += 1
    return taken / calls
