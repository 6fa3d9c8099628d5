"""How far two models' layers are apart on one input."""

import math
from collections.abc import Callable

import numpy as np

from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.session import Session

LayerReader = Callable[[Session, Tensors], Tensors]  # from a model and its feeds to each layer's output


def layer_errors(expected: Tensors, actual: Tensors) -> dict[str, float]:
    """The RMS error of each layer that both have, as a share of its RMS. Infinite where a value is not finite."""
    return {
        layer: _relative_rms(wanted.astype(np.float64), actual[layer].astype(np.float64))
        for layer, wanted in expected.items()
        if layer in actual and actual[layer].shape == wanted.shape and not layer.endswith(".sign")
    }


def first_over(errors: dict[str, float], threshold: float) -> str | None:
    return next((layer for layer, error in errors.items() if error > threshold), None)


def _relative_rms(wanted: np.ndarray, got: np.ndarray) -> float:
    compared = np.isfinite(wanted) | (wanted != got)  # a mask's infinities are no error where both have them
    wanted, got = wanted[compared], got[compared]
    if not (np.isfinite(wanted).all() and np.isfinite(got).all()):
        return math.inf
    length = np.linalg.norm(wanted) or math.sqrt(wanted.size) or 1  # a layer of zeros gets its plain RMS error
    return float(np.linalg.norm(got - wanted) / length)
