"""Which labelled images can test a model: those of its classes that it was not trained on, found by their content."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from dgdeploy.choices import Layout
from dgdeploy.data.copies import recorded_in, with_digests
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.discovery import entries
from dgdeploy.data.folders import domain_name
from dgdeploy.data.labels import require_known, spelled_as
from dgdeploy.data.samples import Sample, empty_class
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.manifest import ClassifierInfo

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What was decided about the data before the model ran."""

    seen: Collection[str]  # the domains that the model is not new to
    trained_on: dict[str, int] = field(default_factory=dict)  # by domain, the model's own images that were left out
    unknown_classes: dict[str, int] = field(default_factory=dict)
    includes_training_images: bool = False


def seen_domains(info: ClassifierInfo) -> set[str]:
    """By name alone."""
    return {*info.source_domains, *(info.validation_domains or ()), *info.inherited_domains}


def select_images(
    data: Path,
    info: ClassifierInfo,
    *,
    domains: Collection[str],
    layout: Layout | None,
    skip_unknown_classes: bool,
    include_training_images: bool,
) -> tuple[list[Sample], Selection]:
    labelled = _labelled_samples(data, info, domains, layout)
    known = set(info.classes)
    samples = [sample for sample in labelled if sample.label in known]
    if not samples:
        raise DgdeployError(
            f"No image in {data} is in a class that the model knows", f"Name the classes {listing(info.classes)}."
        )
    if not skip_unknown_classes:
        require_known(labelled, info.classes, "To score only the classes that it has, pass --skip-unknown-classes.")
    samples = with_digests(samples, known=None if include_training_images else info.training_digests)
    trained, validated = recorded_in(info.training_digests, samples), recorded_in(info.validation_digests, samples)
    seen = _seen_among(samples, trained | validated, info, data)
    is_seen = np.array([sample.domain in seen for sample in samples])
    # Validation images are the fair measure of a seen domain. In an unseen one they are a leak like any other.
    left_out = (trained | validated) & ~is_seen
    if not include_training_images:
        left_out |= trained
    if left_out.all():
        raise DgdeployError(
            f"The model was trained on every image that {data} has to score",
            "Name other images. To score these all the same, pass --include-training-images to `eval`.",
        )
    return list(compress(samples, ~left_out)), Selection(
        seen=seen,
        trained_on=dict(Counter(sample.domain for sample in compress(samples, left_out))),
        unknown_classes=dict(Counter(sample.label for sample in labelled if sample.label not in known)),
        includes_training_images=bool((trained & ~left_out).any()),
    )


def _labelled_samples(
    data: Path, info: ClassifierInfo, domains: Collection[str], layout: Layout | None
) -> list[Sample]:
    classes = info.classes
    dataset = read_dataset(data, layout, domains=domains, classes=classes)
    if not domains:
        dataset.require_every_domain()
        dataset.require_images_in({*seen_domains(info), *info.target_domains})
    wanted = set(dataset.require_domains(domains) or dataset.domains)
    samples = [sample for sample in dataset.samples if sample.domain in wanted]
    filled = {sample.domain for sample in samples}
    for folder in dataset.empty:
        # A test set may have no example of a class. Files that are not images, or a domain without any, are a loss.
        if folder.domain in wanted and (
            folder.domain not in filled or (folder.label in classes and entries(folder.path))
        ):
            raise empty_class(folder)
        if folder.domain in wanted and folder.label not in classes:
            log.warning("Ignoring the folder %s, which has no images", folder.path)
    return spelled_as(samples, classes)


def _seen_among(samples: Sequence[Sample], used: np.ndarray, info: ClassifierInfo, data: Path) -> set[str]:
    """A domain is seen if it has the name of one that was, or if most of its images are the model's own."""
    sizes = Counter(sample.domain for sample in samples)
    if not (named := seen_domains(info)):
        log.warning("The model does not record its source domains, so none is known to be seen")
    if domain_name(data) in named and named.isdisjoint(sizes):
        return set(sizes)  # DATA is itself a source domain, and these are folders inside it
    copies = Counter(sample.domain for sample in compress(samples, used))
    # A domain that was held out by name stays unseen for as long as it has an image of its own.
    return named | {
        name
        for name, count in copies.items()
        if count == sizes[name] or (count > sizes[name] / 2 and name not in info.target_domains)
    }
