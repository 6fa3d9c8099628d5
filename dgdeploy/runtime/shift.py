"""Whether a batch of images is unlike those that a model was trained on, told without labels.

The residuals of source images point every which way, whatever their class and domain. Those of images from a new
domain share a direction. docs/confidence.md gives the limit, and how often it is passed.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import FeatureStatistics
from dgdeploy.runtime.residuals import Cloud, RecentImages, Residuals

Verdict = Literal["shifted", "familiar", "too few", "too alike"]

FEWEST_IMAGES = 16
SMALL_BATCH = 64
LEAST_LIKENESS = 0.02  # what no number of images makes a shift; INT8's errors stay far below it
MARGIN = 1.5  # over the likeness of source images
BURST = 6  # a folder holds runs of near copies, which add up to this likeness over the count
CHANCE = 7  # minus the logarithm of the odds that sampling alone passes its allowance
WIDEST_USEFUL_LIKENESS = 0.5  # staying under a limit above this says little
CHUNK = 256


@dataclass(frozen=True)
class Shift:
    verdict: Verdict
    count: int
    distance: float  # from 0, where the images share nothing that the sources lack, to 1
    limit: float  # the most that source images reach, in a batch of this size and mix of classes

    @property
    def shifted(self) -> bool:
        return self.verdict == "shifted"

    def __str__(self) -> str:
        figures = f"distance {self.distance:.2f}, limit {self.limit:.2f}"
        needed = f"It takes {FEWEST_IMAGES} or more."
        if self.count >= FEWEST_IMAGES:
            needed = "It takes more classes among them, or a model with more validation images of each class."
        return {
            "shifted": f"Shift check: these {self.count} images are unlike the model's source images ({figures}). "
            "Its labels and confidences may not hold here: label a sample, and run `dgdeploy eval`.",
            "familiar": f"Shift check: no shift from the model's source images found in these {self.count} ({figures})"
            + ". So few images show only a large shift." * (self.count < SMALL_BATCH),
            "too few": f"Shift check: too few images to judge ({self.count}). {needed}",
            "too alike": f"Shift check: these {self.count} images are too much like one another to judge",
        }[self.verdict]


class ShiftCheck:
    """Takes images as they come, in constant memory. `result` may be read at any time."""

    def __init__(self, statistics: FeatureStatistics) -> None:
        self._statistics, self._residuals = statistics, Residuals(statistics.space)
        self._recent, self._directions = RecentImages(self._residuals.width), Cloud(self._residuals.width)
        self._count = 0  # with near copies, which the sums leave out
        self._class_counts = np.zeros(len(statistics.class_likeness), np.int64)
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, logits: np.ndarray, features: np.ndarray) -> None:
        """Count one image."""
        self._waiting.append((logits, features))
        if len(self._waiting) == CHUNK:
            self._take_waiting()

    def add_batch(self, logits: np.ndarray, features: np.ndarray) -> None:
        """Count the outputs of `Classifier.run`, or of a `Session`."""
        if features.shape[1:] != (self._residuals.width,):
            raise DgdeployError(
                f"Features of shape {features.shape} do not fit statistics of {self._residuals.width} features",
                "Pass the outputs of the model that carries the statistics.",
            )
        finite = np.isfinite(features).all(1)
        standardised = self._residuals.standardised(features[finite])
        new = self._recent.are_new(standardised)
        self._count += len(new)
        self._directions.add(self._residuals.directions_of(standardised[new]))
        self._class_counts += np.bincount(logits[finite][new].argmax(1), minlength=len(self._class_counts))

    def result(self) -> Shift:
        self._take_waiting()
        count, likeness = self._directions.count, max(self._directions.likeness, 0)
        allowed = min(self._allowed_likeness(count), 1) if count >= FEWEST_IMAGES else 1
        verdict: Verdict
        if likeness > allowed:
            verdict = "shifted"
        elif allowed <= WIDEST_USEFUL_LIKENESS:
            verdict = "familiar"
        else:
            verdict = "too alike" if self._count > max(2 * count, FEWEST_IMAGES) else "too few"
        return Shift(verdict, self._count, math.sqrt(likeness), math.sqrt(allowed))

    def state(self) -> list[Any]:
        """All that has been counted, as JSON holds it."""
        self._take_waiting()
        return [self._count, self._directions.state(), self._class_counts.tolist(), self._recent.samples.tolist()]

    def restore(self, state: list[Any]) -> None:
        """Raises `ValueError` or `TypeError` for what `state` cannot have given."""
        count, (kept, total, energy), class_counts, recent = state
        sums = np.array([*total, energy], float).reshape(self._residuals.width + 1)
        self._class_counts = np.array(class_counts, np.int64).reshape(self._class_counts.shape)
        self._recent.samples = np.array(recent, float).reshape(-1, self._recent.samples.shape[1])
        if not (np.isfinite(sums).all() and self._class_counts.sum() == kept <= count):
            raise ValueError("the sums of the shift check do not agree")
        self._count = int(count)
        self._directions.restore([int(kept), sums[:-1], float(sums[-1])])

    def _take_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self.add_batch(*map(np.stack, zip(*waiting, strict=True)))

    def _allowed_likeness(self, count: int) -> float:
        source, shares = self._statistics, self._class_counts / count
        usual = source.domain_likeness + (shares * source.class_likeness).max()
        # Laurent and Massart's bound on the tail of a weighted sum of squared normal variables.
        sampling = 2 * math.sqrt(CHANCE) * source.cosine_rms + 2 * CHANCE * source.cosine_rms**2
        return float(LEAST_LIKENESS + MARGIN * usual + (sampling + BURST * shares.max() ** 2) / (count - 1))
