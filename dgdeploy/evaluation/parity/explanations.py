"""Why two classifiers differ on one image: a sign tie, or a first layer that diverges."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dgdeploy.errors import listing
from dgdeploy.evaluation.parity.layer_errors import first_over, layer_errors
from dgdeploy.evaluation.parity.sign_ties import TRIALS_PER_BATCH, flips_that_give
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.taps import Taps, open_taps


class Side:
    """One of the two models, with its own pixels, and with its logits in the reference's class order."""

    def __init__(self, classifier: Classifier, pixels: np.ndarray, classes: Sequence[str]) -> None:
        self.classifier, self.pixels = classifier, pixels
        self.columns = np.array([classifier.classes.index(name) for name in classes])
        self._features: dict[int, np.ndarray] = {}  # by row, as each is run

    def logits(self, rows: np.ndarray) -> np.ndarray:
        outputs = self.classifier.run(self.pixels[rows])
        self._features.update(zip(rows.tolist(), outputs["features"], strict=True))
        return outputs["logits"][:, self.columns]

    @property
    def features(self) -> np.ndarray:
        return np.array([self._features[row] for row in sorted(self._features)])

    def feeds(self, row: int) -> Tensors:
        return self.classifier.feeds(self.pixels[row : row + 1])

    def margins(self, row: int) -> Tensors:
        """Empty if the model has no signs, or they cannot be read."""
        return self.taps.with_flips(self.feeds(row), {})[1] if self.taps and self.taps.sign_layers else {}

    @cached_property
    def taps(self) -> Taps | None:
        return open_taps(self.classifier.session)


def prove_tie(
    sides: Sequence[Side], row: int, results: Sequence[np.ndarray], *, rounding: float, tolerance: float
) -> str | None:
    """The flips between the sides' results. One model, with only near-zero signs changed, must reproduce both."""
    if not np.isfinite(results).all():
        return None
    hints = [side.margins(row) for side in sides]
    solver = next((side for side, hint in zip(sides, hints, strict=True) if hint), None)
    if solver is None or solver.taps is None:
        return None
    between: set = set()
    batch_size = solver.classifier.session.nearest_batch(TRIALS_PER_BATCH)
    for result, hint in zip(results, hints, strict=True):
        target = result[np.argsort(solver.columns)]
        flips = flips_that_give(
            target,
            solver.taps,
            solver.feeds(row),
            rounding=rounding,
            tolerance=tolerance,
            hint=hint,
            batch_size=batch_size,
        )
        if flips is None:
            return None
        between ^= set(flips)
    return listing(sorted(between)) or None


def first_divergence(reference: Side, model: Side, row: int, threshold: float) -> str | None:
    """The first layer whose RMS error is over `threshold` times its RMS."""
    if not np.array_equal(reference.pixels[row], model.pixels[row]):
        return "the decoding and resizing of images"
    if reference.taps is None or model.taps is None:
        return None
    errors = layer_errors(reference.taps.layers(reference.feeds(row)), model.taps.layers(model.feeds(row)))
    if layer := first_over(errors, threshold):
        return layer
    return "the order of the class names" if reference.classifier.classes != model.classifier.classes else None
