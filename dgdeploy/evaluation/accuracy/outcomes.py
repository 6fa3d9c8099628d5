"""One pass of a classifier over labelled images. It keeps a few numbers for each, and features only for a sample."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dgdeploy.choices import Layout
from dgdeploy.data.losses import require_few_lost
from dgdeploy.data.samples import Sample, in_order
from dgdeploy.evaluation.accuracy.domain_shift import DomainShifts
from dgdeploy.evaluation.accuracy.unseen import Selection, seen_domains, select_images
from dgdeploy.manifest import ClassifierInfo
from dgdeploy.progress import progress
from dgdeploy.runtime.classifier import Classifier, Scores
from dgdeploy.runtime.shift import Shift

log = logging.getLogger(__name__)

MAPPED_IMAGES = 1000
MAPPED_CLASSES = 20  # with more, each would have too few points to form a cluster


@dataclass(frozen=True, kw_only=True)
class Outcomes(Selection):
    """Each array has a row for each of `samples`, and gives classes by their place in `info.classes`."""

    info: ClassifierInfo
    samples: list[Sample]
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    features: dict[int, np.ndarray]  # by row, for the sample that the report maps
    shifts: dict[str, Shift]  # by domain; empty if the model has no feature statistics
    unreadable: dict[str, str]
    copies: int  # of other images in the same domain and class; they have no row

    @cached_property
    def right(self) -> np.ndarray:
        return self.truth == self.predicted

    @cached_property
    def rows_by_domain(self) -> dict[str, np.ndarray]:
        return _rows_by_domain(self.samples)

    @cached_property
    def unseen_rows(self) -> np.ndarray:
        """The images of unseen domains, or all if every domain was seen."""
        unseen = [rows for name, rows in self.rows_by_domain.items() if name not in self.seen]
        return np.concatenate(unseen or list(self.rows_by_domain.values()))

    @cached_property
    def headline_rows(self) -> np.ndarray:
        """The same, with an image that is in several domains taken once."""
        first: dict[tuple[str | int, str], int] = {}
        for row in self.unseen_rows.tolist():
            first.setdefault(_content(self.samples, row), row)
        return np.array(list(first.values()))

    @cached_property
    def mistaken_rows(self) -> np.ndarray:
        """Among the headline's, the most confident first."""
        wrong = self.headline_rows[~self.right[self.headline_rows]]
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")]


def classify(
    classifier: Classifier,
    data: str | os.PathLike[str],
    *,
    domains: Collection[str] = (),
    layout: Layout | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    headline_only: bool = False,
    skip_unknown_classes: bool = False,
    include_training_images: bool = False,
) -> Outcomes:
    samples, selection = select_images(
        Path(data),
        classifier.info,
        domains=domains,
        layout=layout,
        skip_unknown_classes=skip_unknown_classes,
        include_training_images=include_training_images,
    )
    if headline_only:
        samples = [sample for sample in samples if sample.domain not in selection.seen] or samples
    scores = classifier.score_files((sample.source for sample in samples), batch_size=batch_size)
    return replace(collect(samples, scores, classifier.info, seed), **vars(selection))


def collect(samples: Sequence[Sample], scores: Iterable[Scores], info: ClassifierInfo, seed: int = 0) -> Outcomes:
    mapped, shifts = _rows_to_map(samples, seed), DomainShifts(info.feature_statistics)
    kept: list[Sample] = []
    lost: list[Sample] = []
    counted = set()
    predicted, confidence, features, unreadable = [], [], {}, {}
    with progress("Evaluating", len(samples)) as advance:
        for row, (sample, score) in enumerate(zip(samples, scores, strict=True)):
            advance(1)
            if score.error:
                log.warning("Leaving out %s: %s", sample.name, score.error)
                unreadable[sample.name] = score.error
                lost.append(sample)
                continue
            if (key := (sample.domain, *_content(samples, row))) in counted:
                continue
            counted.add(key)
            if row in mapped and np.isfinite(score.features).all():
                features[len(kept)] = score.features.flatten()  # a copy, which lets go of the batch
            shifts.add(sample.domain, score)
            kept.append(sample)
            predicted.append(score.logits.argmax())
            confidence.append(score.probabilities[predicted[-1]])
    require_few_lost(samples, lost, unreadable)
    places = {name: place for place, name in enumerate(info.classes)}
    return Outcomes(
        info=info,
        samples=kept,
        truth=np.array([places[sample.label] for sample in kept]),
        predicted=np.array(predicted),
        confidence=np.array(confidence),
        features=features,
        seen=seen_domains(info),
        shifts=shifts.results(),
        unreadable=unreadable,
        copies=len(samples) - len(kept) - len(lost),
    )


def _content(samples: Sequence[Sample], row: int) -> tuple[str | int, str]:
    """A copy is no further test of a model, and would narrow the interval."""
    return samples[row].digest or row, samples[row].label


def _rows_to_map(samples: Sequence[Sample], seed: int) -> set[int]:
    """A random sample of the largest classes, to which the domains give in turn."""
    random = np.random.default_rng(seed)
    largest = dict(Counter(sample.label for sample in samples).most_common(MAPPED_CLASSES))
    eligible = np.array([sample.label in largest for sample in samples])
    queues = (random.permutation(rows[eligible[rows]])[:MAPPED_IMAGES] for rows in _rows_by_domain(samples).values())
    turns = sorted((turn, row) for queue in queues for turn, row in enumerate(queue.tolist()))
    return {row for _, row in turns[:MAPPED_IMAGES]}


def _rows_by_domain(samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    rows: dict[str, list[int]] = {}
    for row, sample in enumerate(samples):
        rows.setdefault(sample.domain, []).append(row)
    return {name: np.array(rows[name]) for name in in_order(rows)}
