"""Running a run folder, an ONNX file or an engine."""

from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.results import Prediction, Scores
from dgdeploy.runtime.session import Session
from dgdeploy.runtime.shift import Shift, ShiftCheck

__all__ = ["Classifier", "Prediction", "Scores", "Session", "Shift", "ShiftCheck"]
