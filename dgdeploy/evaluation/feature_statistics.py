"""Fitting the statistics that `runtime.shift` compares a batch with. Every stored vector averages many images."""

from collections.abc import Sequence

import numpy as np

from dgdeploy.data.sampling import spread
from dgdeploy.manifest import FeatureSpace, FeatureStatistics
from dgdeploy.runtime.residuals import Cloud, Residuals, packed

FEWEST_IMAGES = 16
FEWEST_IN_GROUP = 5  # the mean of fewer would say too much about one image
MOST_IMAGES = 8192
MOST_IMAGES_FOR_DIRECTIONS = 2048
MOST_DIRECTIONS = 64
GROUP_WEIGHT = 10  # directions go to the groups' means first, and then to the variation within groups
SCALE_FLOOR = 0.1  # as a share of the mean variance, so that a feature that is nearly constant cannot dominate
POWER_ITERATIONS = 2
USUAL_QUANTILE = 0.9

Groups = dict[tuple[str, int], np.ndarray]  # the features of each class in each domain


def fit_feature_statistics(
    features: np.ndarray, labels: np.ndarray, domains: Sequence[str], class_count: int
) -> FeatureStatistics | None:
    """None if there are too few images, or if their features are not finite."""
    groups = _grouped(features, labels, domains)
    count = sum(map(len, groups.values()))
    if count < FEWEST_IMAGES or not all(np.isfinite(rows).all() for rows in groups.values()):
        return None
    first, second = _halves(groups)
    # Each half is measured in the space of the other, as a user's images will be: they were no part of the fit.
    measured = [_directions(second, _space(first)), _directions(first, _space(second))]
    in_group = {key: _likeness([half[key] for half in measured]) for key in groups if _is_large(groups[key])}
    in_domain = [
        _likeness([np.concatenate([rows for key, rows in half.items() if key[0] == domain]) for half in measured])
        for domain in {domain for domain, _ in groups}
    ]
    usual = float(np.quantile(list(in_group.values()), USUAL_QUANTILE)) if in_group else 1.0
    in_class: dict[int, float] = {}
    for domain, label in groups:
        in_class[label] = max(in_class.get(label, usual), in_group.get((domain, label), 1.0))
    return FeatureStatistics(
        count=count,
        space=_space(groups),
        domain_likeness=round(max(in_domain), 4),
        class_likeness=[round(in_class.get(label, 1.0), 4) for label in range(class_count)],
        cosine_rms=round(max(map(_cosine_rms, measured)), 4),
    )


def _grouped(features: np.ndarray, labels: np.ndarray, domains: Sequence[str]) -> Groups:
    """The largest groups give up images first, so that a rare class keeps all of its own."""
    members: dict[tuple[str, int], list[int]] = {}
    for index, key in enumerate(zip(domains, labels.tolist(), strict=True)):
        members.setdefault(key, []).append(index)
    most = max(MOST_IMAGES // max(len(members), 1), FEWEST_IN_GROUP + 3)
    return {key: features[spread(members[key], most)].astype(np.float32) for key in sorted(members)}


def _is_large(rows: np.ndarray) -> bool:
    return len(rows) >= FEWEST_IN_GROUP


def _halves(groups: Groups) -> tuple[Groups, Groups]:
    first, second, dealt = {}, {}, 0
    for key, rows in groups.items():
        first[key], second[key] = rows[dealt % 2 :: 2], rows[1 - dealt % 2 :: 2]
        dealt += len(rows)
    return first, second


def _space(groups: Groups) -> FeatureSpace:
    features = np.concatenate(list(groups.values()))
    mean, variance = features.mean(0), features.var(0)
    floored = variance + SCALE_FLOOR * variance.mean() + 1e-12
    scale = np.sqrt(floored * max((variance / floored).sum(), 1))
    sample = features[spread(range(len(features)), MOST_IMAGES_FOR_DIRECTIONS)]
    parts = [(sample - mean) / len(sample) ** 0.5]
    if means := [rows.mean(0) for rows in groups.values() if _is_large(rows)]:
        parts.append(GROUP_WEIGHT * (np.stack(means) - mean) / len(means) ** 0.5)
    rank = min(MOST_DIRECTIONS, len(features) // FEWEST_IN_GROUP, len(mean) // 2)
    directions = _main_directions(np.concatenate(parts) / scale, rank)
    return FeatureSpace(mean=_rounded(mean), scale=_rounded(scale), directions=packed(directions))


def _main_directions(rows: np.ndarray, rank: int) -> np.ndarray:
    """The leading right singular vectors, by a randomised SVD: a full one of 2048 features would take seconds."""
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], min(2 * rank + 1, *rows.shape)), np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.linalg.svd(rows @ basis, full_matrices=False)[2][:rank] @ basis.T


def _directions(groups: Groups, space: FeatureSpace) -> Groups:
    residuals = Residuals(space)
    directions = residuals.directions_of(residuals.standardised(np.concatenate(list(groups.values()))))
    ends = np.cumsum([len(rows) for rows in groups.values()])
    return dict(zip(groups, np.split(directions, ends[:-1]), strict=True))


def _likeness(halves: Sequence[np.ndarray]) -> float:
    return max(float(np.mean([Cloud(rows.shape[1]).add(rows).likeness for rows in halves])), 0)


def _cosine_rms(groups: Groups) -> float:
    sample = np.stack(spread([row for rows in groups.values() for row in rows], 256))
    return float(np.sqrt(np.square((sample @ sample.T)[np.triu_indices(len(sample), 1)]).mean()))


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.6g}") for value in values.tolist()]
