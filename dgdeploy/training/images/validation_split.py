"""Choosing the validation images: the user's, the publisher's, or a seeded share of the sources."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from dgdeploy.data.copies import copies_among, with_digests
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.labels import spelled_as
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError
from dgdeploy.training.recipe import Recipe


def with_own_validation(
    training: list[Sample], held_out: list[Sample], folder: Path, *, checked: bool
) -> tuple[list[Sample], list[Sample]]:
    """The user's folder validates. Its images leave the training set, and those of target domains are left out."""
    targets = {sample.domain for sample in held_out}
    classes = {sample.label for sample in training}
    dataset = read_dataset(folder, classes=classes)
    if checked:
        dataset.require_every_domain(passing_over=targets)
    found = spelled_as(dataset.samples, classes)
    validation = _not_among([sample for sample in found if sample.domain not in targets], held_out)
    if not validation:
        raise DgdeployError(f"The validation folder {folder} is a target domain", "Validate on source images.")
    training = _not_among(training, validation)
    if not training:
        raise DgdeployError(f"The validation folder {folder} holds all the training images", "Name another folder.")
    return training, with_digests(validation)


def with_source_validation(
    training: list[Sample], published: list[Sample], recipe: Recipe, learned: Collection[str] = ()
) -> tuple[list[Sample], list[Sample]]:
    """A source validates on its publisher's list if it has one, and otherwise on a random share."""
    listed = {sample.domain for sample in published} & {sample.domain for sample in training}
    kept, aside = set_aside([s for s in training if s.domain not in listed], recipe.val_fraction, recipe.seed, learned)
    validation = with_digests([sample for sample in published if sample.domain in listed])
    return [sample for sample in training if sample.domain in listed] + kept, validation + aside


def set_aside(
    samples: Sequence[Sample], fraction: float, seed: int, learned: Collection[str] = ()
) -> tuple[list[Sample], list[Sample]]:
    """The images to train on, and those to validate on. Images with one digest stay together.

    `learned` holds the digests of images that the starting weights were trained on, which cannot validate.
    """
    choose = _whole_groups if any(sample.group for sample in samples) else _single_images
    chosen = choose(samples, fraction, np.random.default_rng(seed), learned)
    return [s for i, s in enumerate(samples) if i not in chosen], [samples[index] for index in sorted(chosen)]


def _not_among(samples: Sequence[Sample], others: Sequence[Sample]) -> list[Sample]:
    copies = {sample for sample, _ in copies_among(samples, others)}
    return [sample for sample in samples if sample not in copies]


def _single_images(
    samples: Sequence[Sample], fraction: float, random: np.random.Generator, learned: Collection[str]
) -> set[int]:
    """Take the same share from each class of each domain, always leaving it an image to train on."""
    first: dict[str | int, int] = {}
    originals = [first.setdefault(sample.digest or index, index) for index, sample in enumerate(samples)]
    strata: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in first.values():
        strata[samples[index].domain, samples[index].label].append(index)
    chosen: set[int] = set()
    for indices in strata.values():
        count = min(max(round(len(indices) * fraction), 1), len(indices) - 1)
        chosen.update([i for i in random.permutation(indices).tolist() if samples[i].digest not in learned][:count])
    return {index for index, original in enumerate(originals) if original in chosen}


def _whole_groups(
    samples: Sequence[Sample], fraction: float, random: np.random.Generator, learned: Collection[str]
) -> set[int]:
    """Come near that share with whole groups, always leaving each class and each domain an image to train on."""
    members: dict[str | int, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        members[sample.group or sample.digest or index].append(index)
    groups = list(members.values())
    groups = [groups[index] for index in random.permutation(len(groups))]
    groups = [group for group in groups if not any(samples[index].digest in learned for index in group)]
    wanted = {stratum: count * fraction for stratum, count in Counter((s.domain, s.label) for s in samples).items()}
    trained = _headcount(samples)
    chosen: set[int] = set()
    validated: set[str] = set()

    def take(group: list[int]) -> None:
        taken = [samples[index] for index in group]
        leaving = _headcount(taken)
        if all(count < trained[key] for key, count in leaving.items()):
            trained.subtract(leaving)
            chosen.update(group)
            for sample in taken:
                wanted[sample.domain, sample.label] -= 1
                validated.add(sample.label)

    for group in groups:
        counts = Counter((samples[index].domain, samples[index].label) for index in group)
        if sum(abs(wanted[stratum] - count) - abs(wanted[stratum]) for stratum, count in counts.items()) < 0:
            take(group)
    for group in sorted(groups, key=len):  # a class whose groups all overshoot its share gives its smallest
        if any(samples[index].label not in validated for index in group):
            take(group)
    return chosen


def _headcount(samples: Sequence[Sample]) -> Counter[tuple[str, str]]:
    return Counter(key for sample in samples for key in (("domain", sample.domain), ("class", sample.label)))
