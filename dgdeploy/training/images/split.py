"""Which images train, which validate, and which are never read."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.copies import recorded_in, samples_digest, with_digests
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.datasets.names import stored_name
from dgdeploy.data.labels import classes_of, require_agreement, spelled_as
from dgdeploy.data.run_images import Inherited, ListedImage, RunImages
from dgdeploy.data.samples import Dataset, Sample, empty_class, in_order, require_unicode
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.tables import format_table
from dgdeploy.training.images.validation_split import with_own_validation, with_source_validation
from dgdeploy.training.recipe import Recipe

log = logging.getLogger(__name__)

LISTED_IMAGES = 2000
MOST_TARGET_COLUMNS = 8


@dataclass(frozen=True)
class Split:
    training: list[Sample]
    validation: list[Sample]
    held_out: list[Sample]
    checked: bool = True
    inherited: Inherited | None = None

    @property
    def classes(self) -> list[str]:
        return in_order(sample.label for sample in self.training)

    @property
    def sources(self) -> list[str]:
        return in_order(sample.domain for sample in self.training)

    @property
    def targets(self) -> list[str]:
        return in_order(sample.domain for sample in self.held_out)

    def digest(self) -> str:
        return samples_digest(self.training, self.validation)

    def run_images(self) -> RunImages:
        return RunImages(
            digest=self.digest(),
            training=_listed(self.training),
            validation=_listed(self.validation),
            checked=self.checked,
            inherited=self.inherited,
        )

    def table(self) -> str:
        """Image counts, with a row per class and a column per domain."""
        columns: dict[str, Counter[str]] = defaultdict(Counter)
        for sample in self.training:
            columns[sample.domain][sample.label] += 1
        columns["(validation)"] = Counter(sample.label for sample in self.validation)
        targets = self.targets
        for sample in self.held_out:
            name = sample.domain if len(targets) <= MOST_TARGET_COLUMNS else f"{len(targets)} domains"
            columns[f"({name}, held out)"][sample.label] += 1
        labels = in_order(label for counts in columns.values() for label in counts)
        rows = [[label, *(counts[label] for counts in columns.values())] for label in labels]
        return format_table(["class", *columns], [*rows, ["total", *(counts.total() for counts in columns.values())]])


def split_data(
    data: Path,
    recipe: Recipe,
    *,
    targets: Collection[str] = (),
    sources: Collection[str] = (),
    layout: Layout | None = None,
    val: Path | None = None,
    val_domain: str | None = None,
    inherited: Inherited | None = None,
    checked: bool = True,
) -> Split:
    """Without `checked`, labels and copies are taken as they come, which is how older runs were split."""
    if val and val_domain:
        raise DgdeployError("Both --val and --val-domain were given", "Choose one.")
    validators = [val_domain] if val_domain else []
    dataset = read_dataset(data, layout, domains=[*targets, *sources, *validators])
    if checked and not sources:
        dataset.require_every_domain()
    sources, validators = _roles(dataset, targets, sources, validators)
    used = {*sources, *validators}
    training = [sample for sample in dataset.trainable if sample.domain in sources]
    classes = classes_of(training) if checked else in_order(sample.label for sample in training)
    require_unicode("class", classes)
    require_unicode("domain", dataset.domains)
    training = spelled_as(training, classes)
    held_out = spelled_as([sample for sample in dataset.samples if sample.domain not in used], classes)
    if checked and not recipe.trust_labels:
        require_agreement(training)
    if checked:
        training = with_digests(training)
    if val:
        # A target's own training and validation lists are no more fit to validate on than its test list.
        unscored = [sample for sample in [*(dataset.training or ()), *dataset.validation] if sample.domain not in used]
        training, validation = with_own_validation(training, held_out + unscored, val, checked=checked)
    elif validators:
        validation = with_digests([sample for sample in dataset.samples if sample.domain in validators])
    else:
        learned = _learned(training, inherited)
        training, validation = with_source_validation(training, dataset.validation, recipe, learned)
    split = Split(training, spelled_as(validation, classes), held_out, checked, inherited)
    if checked:
        split = _without_leaks(split, recipe)
    else:
        split = replace(split, training=with_digests(split.training), validation=with_digests(split.validation))
    require_trainable(split)
    return split


def _roles(
    dataset: Dataset, targets: Collection[str], sources: Collection[str], validators: Collection[str]
) -> tuple[list[str], list[str]]:
    """The domains that train, and the one that validates if one was named."""
    targets, sources, validators = map(dataset.require_domains, (targets, sources, validators))
    if twice := [name for name, count in Counter([*targets, *sources, *validators]).items() if count > 1]:
        raise DgdeployError(
            f"The domain {twice[0]!r} has two roles", "Make it a source, a target or the validation domain."
        )
    test_only = dataset.test_only
    if untrainable := [name for name in sources if name in test_only]:
        raise DgdeployError(f"The domain {untrainable[0]!r} has only test images", "Train on another one.")
    sources = sources or [name for name in dataset.domains if name not in {*targets, *validators, *test_only}]
    if not sources:
        raise DgdeployError("No domain is left to train on", "Hold out fewer domains.")
    for folder in dataset.empty:
        if folder.domain in sources:
            raise empty_class(folder)
    return sources, validators


def require_trainable(split: Split) -> None:
    classes = split.classes
    if len(classes) < 2:
        raise DgdeployError(
            f"The sources have only the class {listing(classes)}", "Add a second class, or check --layout."
        )
    if not split.validation:
        raise DgdeployError(
            "There are no images to validate on",
            "Add images or groups to each class, or pass --val. Copies count as one image, and those that the "
            "starting weights were trained on cannot validate.",
        )
    if unknown := in_order({sample.label for sample in split.validation}.difference(classes)):
        raise DgdeployError(
            f"The validation class {listing(unknown)} has no training images", "Add some, or remove it from validation."
        )


def _listed(samples: Sequence[Sample]) -> list[ListedImage]:
    return [
        ListedImage(path=stored_name(sample), domain=sample.domain, label=sample.label)
        for sample in spread(samples, LISTED_IMAGES)
    ]


def _learned(samples: Sequence[Sample], inherited: Inherited | None) -> set[str]:
    """The digests of those that the starting weights were trained on."""
    trained = recorded_in(inherited.training_digests if inherited else None, samples)
    return {sample.digest for sample in compress(samples, trained)}


def _without_leaks(split: Split, recipe: Recipe) -> Split:
    """Copies in a target stay in training, or the target would choose the training images. `eval` leaves them out."""
    trained = {sample.digest for sample in split.training if sample.digest}
    trained |= _learned(split.validation, split.inherited)
    validation = [sample for sample in split.validation if sample.digest not in trained]
    if split.validation and not validation:
        raise DgdeployError("Every validation image is a copy of a training image", "Validate on other images.")
    if copies := [sample.name for sample in split.validation if sample.digest in trained]:
        log.info("Not validating on %d copies of training images: %s", len(copies), listing(copies, 3))
    if not recipe.allow_shared_groups:
        _require_other_groups(split.training, validation, "the validation images")
        _require_other_groups([*split.training, *validation], split.held_out, "a held-out domain")
    return replace(split, validation=validation)


def _require_other_groups(used: Sequence[Sample], scored: Sequence[Sample], name: str) -> None:
    if shared := ({sample.group for sample in used} & {sample.group for sample in scored}) - {""}:
        raise DgdeployError(
            f"The group {listing(in_order(shared))} is both in the sources and in {name}, whose score it would flatter",
            "Keep each group on one side. If you mean it, pass --set allow_shared_groups=true.",
        )
