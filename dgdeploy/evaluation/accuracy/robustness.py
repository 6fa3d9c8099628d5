"""Accuracy under the common corruptions, on a sample of the user's own images."""

import copy
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from dgdeploy.cores import usable_cores
from dgdeploy.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from dgdeploy.data.pixels import load_pixels
from dgdeploy.data.samples import Sample
from dgdeploy.data.sampling import spread
from dgdeploy.data.threads import in_groups
from dgdeploy.evaluation.accuracy.outcomes import Outcomes
from dgdeploy.manifest import Preprocessing
from dgdeploy.progress import progress
from dgdeploy.runtime.classifier import Classifier

log = logging.getLogger(__name__)

VARIANTS = list(product(CORRUPTIONS, SEVERITIES))


@dataclass(frozen=True)
class Robustness:
    accuracy: float  # over all corruptions and severities
    clean_accuracy: float  # on the same images
    count: int
    seed: int
    by_severity: list[float]
    by_corruption: dict[str, list[float]]  # at each severity

    @property
    def worst(self) -> str:
        return min(self.by_corruption, key=lambda name: sum(self.by_corruption[name]))


def measure_robustness(
    classifier: Classifier, outcomes: Outcomes, count: int, seed: int = 0, batch_size: int | None = None
) -> Robustness | None:
    """On up to `count` of the headline's images, each decoded once and corrupted at the model's size."""
    if count < 1:
        return None
    rows = _fair_sample(outcomes, count, seed)
    more = "; --corruption-images takes more" * (len(rows) < len(outcomes.headline_rows))
    log.info("Corrupting %d of %d images in %d ways%s", len(rows), len(outcomes.headline_rows), len(VARIANTS), more)
    variants = _variants((outcomes.samples[row] for row in rows), classifier.info.preprocessing, seed)
    truths, right = np.repeat(outcomes.truth[rows], len(VARIANTS)), []
    with progress("Evaluating corrupted images", len(truths)) as advance:
        scores = _without_cropping(classifier).score_files(variants, batch_size=batch_size)
        for truth, score in zip(truths, scores, strict=True):
            right.append(not score.error and score.logits.argmax() == truth)
            advance(1)
    accuracies = np.reshape(right, (len(rows), len(CORRUPTIONS), len(SEVERITIES))).mean(0)
    return Robustness(
        accuracy=float(accuracies.mean()),
        clean_accuracy=float(outcomes.right[rows].mean()),
        count=len(rows),
        seed=seed,
        by_severity=accuracies.mean(0).tolist(),
        by_corruption=dict(zip(CORRUPTIONS, accuracies.tolist(), strict=True)),
    )


def _fair_sample(outcomes: Outcomes, count: int, seed: int) -> list[int]:
    """Each domain and class gets its share. Nothing here depends on the model, so two models get the same images."""
    shuffled = np.random.default_rng(seed).permutation(outcomes.headline_rows).tolist()
    grouped = sorted(shuffled, key=lambda row: (outcomes.samples[row].domain, outcomes.samples[row].label))
    return spread(grouped, count)


def _variants(samples: Iterable[Sample], preprocessing: Preprocessing, seed: int) -> Iterator[np.ndarray]:
    """Threads corrupt one image while the model takes the one before."""
    images = (load_pixels(sample.source, preprocessing) for sample in samples)
    requests = ((pixels, name, severity, seed) for pixels in images for name, severity in VARIANTS)
    for group in in_groups(lambda request: corrupt(*request), requests, len(VARIANTS), usable_cores()):
        yield from (corrupted for _, corrupted in group)


def _without_cropping(classifier: Classifier) -> Classifier:
    """For pixels that have been through the preprocessing once already."""
    same_session = copy.copy(classifier)
    whole = classifier.info.preprocessing.model_copy(update={"resize": "squash", "crop_fraction": 1.0})
    same_session.info = classifier.info.model_copy(update={"preprocessing": whole})
    return same_session
