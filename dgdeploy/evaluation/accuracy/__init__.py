"""How good a classifier is on labelled images."""

from dgdeploy.evaluation.accuracy.summary import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
