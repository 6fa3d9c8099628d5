"""Setting a seeded share of the source images aside for validation."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from dgdeploy.data.samples import Sample


def set_aside(samples: Sequence[Sample], fraction: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """The images to train on, and those to validate on."""
    choose = _whole_groups if any(sample.group for sample in samples) else _single_images
    chosen = choose(samples, fraction, np.random.default_rng(seed))
    return [s for i, s in enumerate(samples) if i not in chosen], [samples[index] for index in sorted(chosen)]


def _single_images(samples: Sequence[Sample], fraction: float, random: np.random.Generator) -> set[int]:
    """Take the same share from each class of each domain, always leaving it an image to train on."""
    strata: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        strata[sample.domain, sample.label].append(index)
    chosen: set[int] = set()
    for indices in strata.values():
        count = min(max(round(len(indices) * fraction), 1), len(indices) - 1)
        chosen.update(random.permutation(indices)[:count].tolist())
    return chosen


def _whole_groups(samples: Sequence[Sample], fraction: float, random: np.random.Generator) -> set[int]:
    """Come near that share with whole groups, always leaving each class and each domain an image to train on."""
    members: dict[str | int, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        members[sample.group or index].append(index)
    groups = list(members.values())
    groups = [groups[index] for index in random.permutation(len(groups))]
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
