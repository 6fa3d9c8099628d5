"""Which images train, which validate, and which are never read."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from dgdeploy.choices import Layout
from dgdeploy.data.copies import content_digest, copies_among
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.datasets.names import stored_name
from dgdeploy.data.run_images import ListedImage, RunImages
from dgdeploy.data.samples import Folders, Sample, in_order
from dgdeploy.data.sampling import spread
from dgdeploy.errors import DgdeployError, listing
from dgdeploy.tables import format_table
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.validation_split import with_own_validation, with_source_validation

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
        """Changes when an image is added, removed, relabelled or resized on disk, but not when the data moves."""
        parts = [list(map(_identity, samples)) for samples in (self.training, self.validation)]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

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
    folders = read_dataset(data, layout, domains=[*targets, *sources, *validators])
    targets, sources, validators = map(folders.require_domains, (targets, sources, validators))
    if twice := [name for name, count in Counter([*targets, *sources, *validators]).items() if count > 1]:
        raise DgdeployError(
            f"The domain {twice[0]!r} has two roles", "Make it a source, a target or the validation domain."
        )
    test_only = folders.test_only
    if untrainable := [name for name in sources if name in test_only]:
        raise DgdeployError(f"The domain {untrainable[0]!r} has only test images", "Train on another one.")
    sources = sources or [name for name in folders.domains if name not in {*targets, *validators, *test_only}]
    if not sources:
        raise DgdeployError("No domain is left to train on", "Hold out fewer domains.")
    _require_no_empty_class(folders, sources)
    training = [sample for sample in folders.trainable if sample.domain in sources]
    used = {*sources, *validators}
    held_out = [sample for sample in folders.samples if sample.domain not in used]
    if val:
        training, validation = with_own_validation(training, held_out, val)
    elif validators:
        validation = [sample for sample in folders.samples if sample.domain in validators]
    else:
        training, validation = with_source_validation(training, folders.validation, recipe)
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


def _identity(sample: Sample) -> tuple[str, str, str, int | str]:
    # Unlike a file, an image in an array has the same size whatever it shows.
    mark = content_digest(sample.source) if sample.stack else sample.path.stat().st_size
    return sample.domain, sample.label, sample.path.name, mark


def _listed(samples: Sequence[Sample]) -> list[ListedImage]:
    return [
        ListedImage(path=stored_name(sample), domain=sample.domain, label=sample.label)
        for sample in spread(samples, LISTED_IMAGES)
    ]


def _require_no_empty_class(folders: Folders, sources: Collection[str]) -> None:
    for group in folders.empty:
        if group.domain in sources:
            raise DgdeployError(f"The class folder {group.path} has no images", "Add images to it, or remove it.")


def _report_leaks(split: Split) -> None:
    """Copies stay in training: to drop them would let a target choose the training images."""
    if shared := ({s.group for s in split.training} & {s.group for s in split.validation}) - {""}:
        log.warning("Leak: the chosen validation images share groups with training: %s", listing(in_order(shared)))
    if leaks := list(copies_among([*split.training, *split.validation], split.held_out)):
        log.warning(
            "Leak: %d source image(s) are also in a held-out domain, which flatters its score: %s",
            len(leaks),
            listing((f"{source.name} = {target.name}" for source, target in leaks), 3),
        )
