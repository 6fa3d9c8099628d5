"""How far two models' layers are apart on one input."""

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
    if np.array_equal(wanted, got):  # which a mask's infinities are
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(got - wanted) / np.linalg.norm(wanted), nan=np.inf, posinf=np.inf))
