"""What a classifier says about one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Activation

CONFIDENCE_DIGITS = 6  # in files and over HTTP


@dataclass(frozen=True, slots=True)
class Prediction:
    path: str | None  # None for an image that did not come from a path
    top: tuple[tuple[str, float], ...] = ()  # labels and confidences, best first; empty if there is an error
    error: str | None = None
    doubtful: bool = False  # under the least confidence asked for: `label` is None, and `top` has the candidates

    @property
    def label(self) -> str | None:
        return self.top[0][0] if self.top and not self.doubtful else None

    @property
    def confidence(self) -> float | None:
        return self.top[0][1] if self.top else None


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """The model's whole output. The arrays are empty if there is an error."""

    path: str | None
    logits: np.ndarray = field(default_factory=lambda: np.empty(0))
    probabilities: np.ndarray = field(default_factory=lambda: np.empty(0))  # calibrated, in the order of the classes
    features: np.ndarray = field(default_factory=lambda: np.empty(0))
    error: str | None = None

    def prediction(self, classes: Sequence[str], top_k: int, min_confidence: float) -> Prediction:
        # By logit, so that no temperature can change a label.
        best = (-self.logits).argsort(kind="stable")[:top_k].tolist()
        top = tuple((classes[index], self.probabilities.item(index)) for index in best)
        return Prediction(self.path, top, self.error, doubtful=bool(top) and top[0][1] < min_confidence)


def confidences(logits: np.ndarray, temperature: float, activation: Activation) -> np.ndarray:
    """Of each row. One that is not finite gives NaN, and no warning."""
    with np.errstate(invalid="ignore", over="ignore"):
        if activation == "sigmoid":
            return 1 / (1 + np.exp(-logits.astype(np.float64) / temperature))
        odds = np.exp((logits.astype(np.float64) - logits.max(1, keepdims=True)) / temperature)
        return odds / odds.sum(1, keepdims=True)


def require_confidence(least: float) -> None:
    if not 0 <= least <= 1:
        raise DgdeployError(f"A confidence of at least {least:g} was asked for", "Give one from 0 to 1, such as 0.8.")


def require_top_k(top_k: int, classes: Sequence[str]) -> None:
    if not 1 <= top_k <= len(classes):
        raise DgdeployError(f"The top {top_k} of {len(classes)} classes was asked for", f"Ask for 1 to {len(classes)}.")
