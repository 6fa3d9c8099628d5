"""What a manifest keeps of a model's outputs on labelled source images: a temperature, and feature statistics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dgdeploy.evaluation.feature_statistics import fit_feature_statistics
from dgdeploy.evaluation.temperature import fit_temperature
from dgdeploy.manifest import ClassifierInfo


def with_source_summary(
    info: ClassifierInfo, logits: ArrayLike, features: ArrayLike, labels: ArrayLike, domains: Sequence[str]
) -> ClassifierInfo:
    """`info` with both fitted on validation images: a row, a class index and a domain name for each.

    Validation images that lack a source domain (`--val-domain`, often `--val`) give a temperature and no statistics.
    Follow this with `with_feature_statistics` on a sample of the training images, without augmentation.
    """
    rows, truth = np.asarray(logits), np.asarray(labels)
    if info.activation == "sigmoid":  # each logit is then a choice of its own, between yes and a no at zero
        is_true = truth[:, None] == np.arange(rows.shape[1])
        rows, truth = np.stack([np.zeros(rows.size), rows.ravel()], 1), is_true.ravel().astype(int)
    temperature = fit_temperature(rows, truth)
    return with_feature_statistics(info.model_copy(update={"temperature": temperature}), features, labels, domains)


def with_feature_statistics(
    info: ClassifierInfo, features: ArrayLike, labels: ArrayLike, domains: Sequence[str]
) -> ClassifierInfo:
    """The statistics are None unless every source domain is there, since an absent one would pass for a shift."""
    statistics = None
    if set(info.source_domains) <= set(domains):
        statistics = fit_feature_statistics(np.asarray(features), np.asarray(labels), domains, len(info.classes))
    return info.model_copy(update={"feature_statistics": statistics})
