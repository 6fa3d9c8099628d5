"""What a classifier must meet at each precision. docs/parity.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgdeploy.choices import Precision


@dataclass(frozen=True)
class Gate:
    logit_error: float  # the most that any logit may move ...
    logit_share: float  # ... or this share of the largest logit, if that is more
    feature_error: float
    agreement: float
    accuracy_loss: float
    rounding: float  # relative error that the format alone explains: the width of a tie
    layer_error: float  # the relative RMS error at which a layer is said to diverge

    def tolerance(self, reference: np.ndarray) -> float:
        return max(self.logit_error, self.logit_share * _scale(reference))

    def feature_miss(self, reference: np.ndarray, model: np.ndarray) -> str | None:
        if (error := feature_error(reference, model)) <= self.feature_error:
            return None
        if reference.shape != model.shape:
            return f"there are {model.shape[1]} features, where the reference has {reference.shape[1]}"
        if not math.isfinite(error):
            return "the features are not finite"
        return f"the features are off by {error:.1%}, where {self.feature_error:.1%} is allowed"

    def changed_labels(self, reference: np.ndarray, model: np.ndarray) -> np.ndarray:
        """A label counts as changed unless the reference itself has the two classes level, within rounding."""
        lead = reference.max(1) - np.take_along_axis(reference, model.argmax(1)[:, None], 1)[:, 0]
        return lead > self.rounding / 10 * _scale(reference)

    def label_miss(self, reference: np.ndarray, model: np.ndarray) -> str | None:
        changed = int(self.changed_labels(reference, model).sum())
        allowed = max(math.floor(round(len(reference) * (1 - self.agreement), 6)), self.agreement < 1)
        if changed <= allowed:
            return None
        return f"{changed} of {len(reference)} labels changed, where {allowed:d} may"

    def accuracy_miss(self, domain: str, reference_right: np.ndarray, model_right: np.ndarray) -> str | None:
        """A loss counts once it passes the limit by two standard errors, which small samples need."""
        loss = float(reference_right.mean() - model_right.mean())
        standard_error = math.sqrt((reference_right != model_right).sum()) / len(model_right)
        if loss - 2 * standard_error <= self.accuracy_loss:
            return None
        return f"accuracy on {domain} fell by {100 * loss:.1f} points, where {100 * self.accuracy_loss:g} may"


GATES: dict[Precision, Gate] = {
    "fp32": Gate(1e-3, 1e-5, feature_error=1e-3, agreement=1, accuracy_loss=0, rounding=2e-5, layer_error=2e-5),
    "fp16": Gate(0.05, 5e-3, feature_error=0.02, agreement=0.995, accuracy_loss=5e-3, rounding=5e-3, layer_error=5e-3),
    "int8": Gate(0.5, 0.25, feature_error=0.2, agreement=0.95, accuracy_loss=0.01, rounding=5e-3, layer_error=0.3),
}


def feature_error(reference: np.ndarray, model: np.ndarray) -> float:
    """The relative error on the median image, since a sign tie moves one image's features far."""
    if reference.shape != model.shape or not np.isfinite(model).all():
        return math.inf
    error, length = (float(np.median(np.linalg.norm(rows, axis=1))) for rows in (model - reference, reference))
    return error / length if length else error


def coarsest(precisions: Sequence[Precision | None]) -> Precision:
    return max((precision or "fp32" for precision in precisions), key=list(GATES).index)


def _scale(logits: np.ndarray) -> float:
    return float(np.abs(logits[np.isfinite(logits)]).max(initial=0))
