"""Showing that a miss is a tie: the reference, with only its ties decided the other way, must then meet the gate."""

import time
from collections import Counter
from collections.abc import Callable

from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.session import Session

# How near to an edge rounding can bring a value, as a share of its tensor's scale.
WIDTHS = {"fp32": 1e-5, "fp16": 2e-3}
MOST_SECONDS = 60.0  # a search that is cut short leaves the miss standing


def settle_ties(
    reference: Session,
    feeds: Tensors,
    precision: str,
    distance: Callable[[Tensors], float],
    passes: Callable[[Tensors], bool],
) -> tuple[Tensors, str] | None:
    """The reference's outputs with some ties turned, and a sentence on which. None if no such outputs pass."""
    if reference.backend.name != "torch" or precision not in WIDTHS:
        return None
    from dgdeploy.runtime.backends.pytorch.ties import Tie, TieBreaker

    def attempt(turned: set[Tie]) -> tuple[Tensors, list[Tie]]:
        with TieBreaker(WIDTHS[precision], turned) as breaker:
            return reference.run(feeds), breaker.found

    turned: set[Tie] = set()
    tried: set[frozenset[Tie]] = set()
    outputs, ties = attempt(turned)
    deadline = time.monotonic() + MOST_SECONDS
    while not passes(outputs):
        # An export puts a self-conjugate bin at +pi, so the first guess is to do that to a whole spectrum at once.
        below = [tie for tie in ties if tie.negative and tie.distance < WIDTHS["fp32"]]
        spectra = [frozenset(tie for tie in below if tie.call == call) for call in sorted({tie.call for tie in below})]
        singles = [frozenset([tie]) for tie in sorted(ties, key=lambda tie: (tie.call, tie.distance))]
        improved = False
        for move in spectra + singles:
            if passes(outputs) or time.monotonic() > deadline:
                break
            if (choice := frozenset(turned ^ move)) not in tried:
                tried.add(choice)
                other, found = attempt(set(choice))
                if distance(other) < distance(outputs):
                    turned, outputs, ties, improved = set(choice), other, found, True
        if not improved:
            return None
    kinds = ", ".join(f"{count} x {kind}" for kind, count in Counter(tie.kind for tie in turned).items())
    widest = max((tie.distance for tie in turned), default=0.0)
    return (
        outputs,
        f"PyTorch matches once its ties are decided the other way ({kinds}; within {widest:.0e} of the edge)",
    )
