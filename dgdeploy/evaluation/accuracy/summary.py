"""How good a classifier is on labelled images, and where it fails."""

import os
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from dgdeploy.choices import Layout
from dgdeploy.evaluation.accuracy.confusion import ClassFigures, Confusion, class_figures, confusion_of
from dgdeploy.evaluation.accuracy.metrics import (
    ConfidenceBin,
    CoveragePoint,
    Figures,
    coverage_curve,
    figures_of,
    reliability,
)
from dgdeploy.evaluation.accuracy.outcomes import Outcomes, classify
from dgdeploy.evaluation.accuracy.robustness import Robustness, measure_robustness
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.shift import Shift

LISTED_MISTAKES = 24


@dataclass(frozen=True)
class DomainAccuracy(Figures):
    seen: bool  # the model was trained or validated on it, by its name or by its images
    shift: Shift | None  # None if the model has no feature statistics


@dataclass(frozen=True)
class Mistake:
    image: str
    domain: str
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Evaluation(Figures):
    """All but `domains` covers the images of unseen domains, or all if every domain was seen."""

    domains: dict[str, DomainAccuracy]
    worst_domain: str
    classes: dict[str, ClassFigures]
    confusion: Confusion
    mistakes: list[Mistake]  # the most confident
    coverage: list[CoveragePoint]
    reliability: list[ConfidenceBin]
    temperature: float | None  # None if the model's confidences are not calibrated
    corruptions: Robustness | None
    unknown_classes: dict[str, int]  # classes that the model lacks, with their image counts; left out of the figures
    unreadable: dict[str, str]  # name -> error; left out of the figures
    trained_on: dict[str, int]  # by domain, the model's own images; left out of the figures
    copies: int  # of other images in the data, each of which counts once
    untested_classes: list[str]  # the model's classes of which the headline has no image
    images_checked: bool  # False if the model does not record its images, so that only names were compared
    includes_training_images: bool

    @property
    def all_seen(self) -> bool:
        return all(domain.seen for domain in self.domains.values())

    def as_json(self) -> dict[str, Any]:
        """A domain that has only training images is listed too, without figures."""
        unscored = dict.fromkeys(field.name for field in fields(DomainAccuracy)) | {"count": 0, "seen": True}
        plain = asdict(self)
        return plain | {"domains": dict.fromkeys(self.trained_on, unscored) | plain["domains"]}


def evaluate(
    classifier: Classifier,
    data: str | os.PathLike[str],
    *,
    domains: Collection[str] = (),
    layout: Layout | None = None,
    batch_size: int | None = None,
    corruption_images: int = 0,
    seed: int = 0,
    skip_unknown_classes: bool = False,
    include_training_images: bool = False,
    on_outcomes: Callable[[Outcomes], None] = lambda _: None,
) -> Evaluation:
    """`corruption_images` is how many images to try under the common corruptions as well.

    Images of classes that the model lacks are refused, unless `skip_unknown_classes` leaves them out. Those that it
    was trained on are left out, unless `include_training_images` counts them in the domains that it has seen.
    `on_outcomes` is given the result for each image, of which the evaluation keeps only a summary.
    """
    outcomes = classify(
        classifier,
        data,
        domains=domains,
        layout=layout,
        batch_size=batch_size,
        seed=seed,
        skip_unknown_classes=skip_unknown_classes,
        include_training_images=include_training_images,
    )
    on_outcomes(outcomes)
    return summarise(outcomes, measure_robustness(classifier, outcomes, corruption_images, seed, batch_size))


def summarise(outcomes: Outcomes, corruptions: Robustness | None = None) -> Evaluation:
    def figures(rows: np.ndarray) -> Figures:
        return figures_of(outcomes.truth[rows], outcomes.right[rows], outcomes.confidence[rows])

    domains = {
        name: DomainAccuracy(**vars(figures(rows)), seen=name in outcomes.seen, shift=outcomes.shifts.get(name))
        for name, rows in outcomes.rows_by_domain.items()
    }
    rows = outcomes.headline_rows
    confusion = confusion_of(outcomes.truth[rows], outcomes.predicted[rows], outcomes.info.classes)
    return Evaluation(
        **vars(figures(rows)),
        domains=domains,
        worst_domain=min(domains, key=lambda name: (domains[name].seen, domains[name].accuracy)),
        classes=class_figures(confusion),
        confusion=confusion,
        mistakes=[_mistake(outcomes, row) for row in outcomes.mistaken_rows[:LISTED_MISTAKES]],
        coverage=coverage_curve(outcomes.right[rows], outcomes.confidence[rows]),
        reliability=reliability(outcomes.right[rows], outcomes.confidence[rows]),
        temperature=outcomes.info.temperature,
        corruptions=corruptions,
        unknown_classes=outcomes.unknown_classes,
        unreadable=outcomes.unreadable,
        trained_on=outcomes.trained_on,
        copies=outcomes.copies + len(outcomes.unseen_rows) - len(rows),
        untested_classes=[name for name in outcomes.info.classes if name not in confusion],
        images_checked=outcomes.info.training_digests is not None,
        includes_training_images=outcomes.includes_training_images,
    )


def _mistake(outcomes: Outcomes, row: int) -> Mistake:
    sample, predicted = outcomes.samples[row], outcomes.info.classes[outcomes.predicted[row]]
    return Mistake(sample.name, sample.domain, sample.label, predicted, float(outcomes.confidence[row]))
