"""Training a classifier on source domains."""

from dgdeploy.training.chance import NearChanceError
from dgdeploy.training.recipe import Recipe, load_recipe
from dgdeploy.training.storage.records import TrainingResult
from dgdeploy.training.train import train

__all__ = ["NearChanceError", "Recipe", "TrainingResult", "load_recipe", "train"]
