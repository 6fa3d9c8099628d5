"""Running a run folder, an ONNX file or an engine."""

from dgdeploy.runtime.classifier import Classifier, Prediction, Scores
from dgdeploy.runtime.session import Session

__all__ = ["Classifier", "Prediction", "Scores", "Session"]
