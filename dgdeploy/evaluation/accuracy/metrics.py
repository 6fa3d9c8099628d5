"""Figures from which images were labelled right, and how confidently."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

Z_95 = NormalDist().inv_cdf(0.975)
CALIBRATION_BINS = 15
COVERAGE_STEPS = 20
THRESHOLD_SLACK = 0.002  # the share of images that shortening a threshold may let in


@dataclass(frozen=True)
class Figures:
    accuracy: float
    count: int
    interval: tuple[float, float]
    balanced_accuracy: float  # the mean over the classes that have images
    calibration_error: float  # the mean gap between confidence and accuracy, over bins of confidence
    confidence: float  # the mean


@dataclass(frozen=True)
class ConfidenceBin:
    confidence: float
    accuracy: float
    count: int


@dataclass(frozen=True)
class CoveragePoint:
    """What `predict --min-confidence` gives at one threshold."""

    min_confidence: float
    coverage: float
    count: int
    accuracy: float
    interval: tuple[float, float]


def figures_of(truth: np.ndarray, right: np.ndarray, confidence: np.ndarray) -> Figures:
    gaps = (one.count * abs(one.accuracy - one.confidence) for one in reliability(right, confidence))
    return Figures(
        accuracy=float(right.mean()),
        count=len(right),
        interval=wilson_interval(int(right.sum()), len(right)),
        balanced_accuracy=balanced_accuracy(truth, right),
        calibration_error=sum(gaps) / len(right),
        confidence=float(confidence.mean()),
    )


def balanced_accuracy(truth: np.ndarray, right: np.ndarray) -> float:
    counts = np.bincount(truth)
    return float((np.bincount(truth, right)[counts > 0] / counts[counts > 0]).mean())


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """At 95%. Unlike the normal approximation, it holds for few images and near 0% or 100%."""
    middle = (right + Z_95**2 / 2) / (count + Z_95**2)
    half = Z_95 * math.sqrt(right * (count - right) / count + Z_95**2 / 4) / (count + Z_95**2)
    return middle - half if right else 0.0, middle + half if right < count else 1.0


def reliability(right: np.ndarray, confidence: np.ndarray) -> list[ConfidenceBin]:
    """Bins of equal width, leaving out the empty ones."""
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    members = (bins == number for number in np.unique(bins))
    return [ConfidenceBin(float(confidence[one].mean()), float(right[one].mean()), int(one.sum())) for one in members]


def coverage_curve(right: np.ndarray, confidence: np.ndarray) -> list[CoveragePoint]:
    """From all images down to the surest twentieth. Each point is measured at its threshold as that is printed."""
    rising = np.sort(confidence)
    cuts = (_shortened(rising, step * len(rising) // COVERAGE_STEPS) for step in range(1, COVERAGE_STEPS))
    points: dict[int, CoveragePoint] = {}
    for threshold in (0.0, *cuts):
        kept = right[confidence >= threshold]
        interval = wilson_interval(int(kept.sum()), len(kept))
        point = CoveragePoint(threshold, len(kept) / len(right), len(kept), float(kept.mean()), interval)
        points.setdefault(len(kept), point)
    return list(points.values())


def _shortened(rising: np.ndarray, rank: int) -> float:
    """The confidence at `rank`, rounded down to the fewest decimals that keep nearly the same images."""
    exact = float(rising[rank])
    for decimals in range(2, 16):
        short = math.floor(exact * 10**decimals) / 10**decimals
        let_in = np.searchsorted(rising, exact) - np.searchsorted(rising, short)
        if 0 <= let_in <= THRESHOLD_SLACK * len(rising):
            return short
    return exact
