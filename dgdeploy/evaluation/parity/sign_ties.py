"""Telling a sign tie from a fault.

A DAC layer jumps where a channel's margin crosses zero, so rounding alone can move one image's logits far past the
tolerance. An outlier counts as a tie only if flipping signs whose margins are within rounding of zero reproduces it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.taps import Taps

MAX_TRIALS = 1024
TRIALS_PER_BATCH = 16


class Flip(NamedTuple):
    layer: str
    channel: int
    margin: float  # as a share of the RMS of the layer's input

    def __str__(self) -> str:
        return f"channel {self.channel} of {self.layer} (margin {self.margin:.1e})"


class _Trial(NamedTuple):
    flips: tuple[Flip, ...]
    logits: np.ndarray
    margins: Tensors  # layer -> (C,)

    def near_zero(self, rounding: float) -> list[Flip]:
        """The signs that could still be flipped, nearest to zero first."""
        done = _places(self.flips)
        found = [
            Flip(layer, channel, float(abs(margins[channel])))
            for layer, margins in self.margins.items()
            for channel in np.flatnonzero(np.abs(margins) <= rounding).tolist()
            if (layer, channel) not in done
        ]
        return sorted(found, key=lambda flip: flip.margin)


def flips_that_give(
    target: np.ndarray,
    taps: Taps,
    feeds: Tensors,
    *,
    rounding: float,
    tolerance: float,
    hint: Tensors,
    batch_size: int = TRIALS_PER_BATCH,
) -> tuple[Flip, ...] | None:
    """Near-zero signs which, flipped, bring one image's logits within `tolerance` of `target`. None if none do.

    `hint` has the margins of the model that gave `target`, where they can be read. It only shortens the search.
    """

    def matches(trial: _Trial) -> bool:
        return bool(np.abs(trial.logits - target).max() <= tolerance)

    logits, margins = taps.with_flips(feeds, {})
    start = _Trial((), logits[0], {layer: rows[0] for layer, rows in margins.items()})
    frontier = [start, _following(hint, start, rounding, taps, feeds)]
    tried: set[frozenset[tuple[str, int]]] = set()
    # Best first, and not greedy: a flip moves the margins after it, so it may help only together with another.
    while frontier and len(tried) < MAX_TRIALS and not any(map(matches, frontier)):
        frontier.sort(key=lambda trial: -np.linalg.norm(trial.logits - target))
        closest = frontier.pop()
        choices = [(*closest.flips, flip) for flip in closest.near_zero(rounding)]
        choices = [flips for flips in choices if _places(flips) not in tried]
        for at in range(0, len(choices), batch_size):
            batch = choices[at : at + batch_size]
            tried.update(map(_places, batch))
            frontier += _run(batch, start, taps, feeds)
            if any(map(matches, frontier[-len(batch) :])):
                break
    return next((trial.flips for trial in frontier if matches(trial)), None)


def _following(hint: Tensors, trial: _Trial, rounding: float, taps: Taps, feeds: Tensors) -> _Trial:
    """Layer by layer, take the other model's side of each sign that is near zero."""
    for layer in [layer for layer in trial.margins if layer in hint]:
        differs = (trial.margins[layer] >= 0) != (hint[layer][0] >= 0)
        if flips := [flip for flip in trial.near_zero(rounding) if flip.layer == layer and differs[flip.channel]]:
            [trial] = _run([(*trial.flips, *flips)], trial, taps, feeds)
    return trial


def _run(choices: Sequence[tuple[Flip, ...]], like: _Trial, taps: Taps, feeds: Tensors) -> list[_Trial]:
    """Run the image once per choice of flips, as one batch."""
    factors = {layer: np.ones((len(choices), len(row)), np.float32) for layer, row in like.margins.items()}
    for row, flips in enumerate(choices):
        for flip in flips:
            factors[flip.layer][row, flip.channel] = -1
    repeated = {name: np.repeat(feed, len(choices), axis=0) for name, feed in feeds.items()}
    logits, margins = taps.with_flips(repeated, factors)
    return [
        _Trial(flips, logits[row], {layer: rows[row] for layer, rows in margins.items()})
        for row, flips in enumerate(choices)
    ]


def _places(flips: Sequence[Flip]) -> frozenset[tuple[str, int]]:
    return frozenset((flip.layer, flip.channel) for flip in flips)
