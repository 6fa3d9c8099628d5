"""Which images train, which validate, and which are never read."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.copies import copies_among, samples_digest
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.datasets.names import stored_name
from dgdeploy.data.run_images import ListedImage, RunImages
from dgdeploy.data.samples import Dataset, Sample, in_order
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
        return RunImages(digest=self.digest(), training=_listed(self.training), validation=_listed(self.validation))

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
) -> Split:
    if val and val_domain:
        raise DgdeployError("Both --val and --val-domain were given", "Choose one.")
    validators = [val_domain] if val_domain else []
    dataset = read_dataset(data, layout, domains=[*targets, *sources, *validators])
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
    _require_no_empty_class(dataset, sources)
    training = [sample for sample in dataset.trainable if sample.domain in sources]
    used = {*sources, *validators}
    held_out = [sample for sample in dataset.samples if sample.domain not in used]
    if val:
        # A target's own training and validation lists are no more fit to validate on than its test list.
        unscored = [sample for sample in [*(dataset.training or ()), *dataset.validation] if sample.domain not in used]
        training, validation = with_own_validation(training, held_out + unscored, val)
    elif validators:
        validation = [sample for sample in dataset.samples if sample.domain in validators]
    else:
        training, validation = with_source_validation(training, dataset.validation, recipe)
    split = Split(training, validation, held_out)
    require_trainable(split)
    _report_leaks(split)
    return split


def require_trainable(split: Split) -> None:
    classes = split.classes
    if len(classes) < 2:
        raise DgdeployError(
            f"The sources have only the class {listing(classes)}", "Add a second class, or check --layout."
        )
    if not split.validation:
        raise DgdeployError("There are no images to validate on", "Add images or groups to each class, or pass --val.")
    if unknown := in_order({sample.label for sample in split.validation}.difference(classes)):
        raise DgdeployError(
            f"The validation class {listing(unknown)} has no training images", "Add some, or remove it from validation."
        )


def _listed(samples: Sequence[Sample]) -> list[ListedImage]:
    return [
        ListedImage(path=stored_name(sample), domain=sample.domain, label=sample.label)
        for sample in spread(samples, LISTED_IMAGES)
    ]


def _require_no_empty_class(dataset: Dataset, sources: Collection[str]) -> None:
    for group in dataset.empty:
        if group.domain in sources:
            raise DgdeployError(f"The class folder {group.path} has no images", "Add images to it, or remove it.")


def _report_leaks(split: Split) -> None:
    """Copies stay in training: to drop them would let a target choose the training images."""
    if shared := ({s.group for s in split.training} & {s.group for s in split.validation}) - {""}:
        log.warning("Leak: the chosen validation images share groups with training: %s", listing(in_order(shared)))
    used = [*split.training, *split.validation]
    if shared := ({s.group for s in used} & {s.group for s in split.held_out}) - {""}:
        log.warning("Leak: a held-out domain shares groups with the sources: %s", listing(in_order(shared)))
    if leaks := list(copies_among(used, split.held_out)):
        log.warning(
            "Leak: %d source image(s) are also in a held-out domain, which flatters its score: %s",
            len(leaks),
            listing((f"{source.name} = {target.name}" for source, target in leaks), 3),
        )
