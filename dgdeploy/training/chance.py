"""Whether a run has learned anything."""

import math
from pathlib import Path

import numpy as np

from dgdeploy.errors import CheckFailedError
from dgdeploy.training.recipe import Recipe
from dgdeploy.training.storage.records import TrainingResult

FEWEST_STEPS_TO_LEARN = 20  # a shorter run is a trial of the set-up


class NearChanceError(CheckFailedError):
    """The run is finished and kept, and its model is little better than guessing."""

    result: TrainingResult


def is_near_chance(balanced_accuracy: float, labels: np.ndarray, class_count: int) -> bool:
    """By the mean over classes, on which naming the commonest class does no better than any other guess."""
    counts = np.unique(labels, return_counts=True)[1]
    chance = 1 / (len(counts) if len(counts) > 1 else class_count)
    standard_error = math.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(counts)
    worthwhile = min((1 - chance) / 10, chance)  # a tenth of the way to 100%, or twice chance among many classes
    beyond_luck = min(2 * standard_error, (1 - chance) / 2)  # capped, so that a handful of images can still pass
    return balanced_accuracy < chance + max(worthwhile, beyond_luck)


def require_learned(result: TrainingResult, recipe: Recipe, run: Path) -> None:
    if result.near_chance and result.steps >= FEWEST_STEPS_TO_LEARN:
        error = NearChanceError(
            f"The model in {run} is little better than guessing, at {result.val_accuracy:.1%} on its validation images",
            f"Check the labels. Then train again with --force and a lower rate, such as --set lr={recipe.lr / 10:g} "
            "(a transformer needs far less than a ResNet), or with more --steps.",
        )
        error.result = result
        raise error
