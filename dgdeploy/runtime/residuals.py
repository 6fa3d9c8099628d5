"""What is left of an image's features once the ways in which source images differ are taken out."""

import base64
from typing import Any

import numpy as np

from dgdeploy.manifest import FeatureSpace

# A residual with less than this share of a source image's squared length is mostly rounding, so its direction fades.
NEGLIGIBLE_ENERGY = 0.02
COPY_ENERGY = 0.01  # the squared distance between near copies, on the same scale
RECENT_IMAGES = SAMPLED_FEATURES = 64


def packed(directions: np.ndarray) -> str:
    return base64.b64encode(directions.astype("<f2").tobytes()).decode()


class Residuals:
    def __init__(self, space: FeatureSpace) -> None:
        self.width = len(space.mean)
        self._mean, self._scale = np.array(space.mean, np.float32), np.array(space.scale, np.float32)
        directions = np.frombuffer(base64.b64decode(space.directions), "<f2")
        self._directions = directions.reshape(-1, self.width).astype(np.float32)

    def standardised(self, features: np.ndarray) -> np.ndarray:
        """Rows whose squared length is 1 on average for source images."""
        return (features - self._mean) / self._scale

    def directions_of(self, standardised: np.ndarray) -> np.ndarray:
        """Each row's residual, at a length of about 1, so that no single image can outweigh the others."""
        # Not with `@`: after each product, BLAS's threads would spin for 0.1 s on the cores that run the model.
        along = np.einsum("nf,df->nd", standardised, self._directions)
        residuals = standardised - np.einsum("nd,df->nf", along, self._directions)
        return residuals / np.sqrt(np.square(residuals).sum(1, keepdims=True) + NEGLIGIBLE_ENERGY)


class Cloud:
    """Running sums over vectors, which give their averages over all pairs."""

    def __init__(self, width: int) -> None:
        self.count, self._sum, self._energy = 0, np.zeros(width), 0.0

    def add(self, rows: np.ndarray) -> "Cloud":
        self.count += len(rows)
        self._sum += rows.sum(0, dtype=np.float64)
        self._energy += float(np.square(rows).sum(dtype=np.float64))
        return self

    def state(self) -> list[Any]:
        return [self.count, self._sum.tolist(), self._energy]

    def restore(self, state: list[Any]) -> None:
        self.count, self._sum, self._energy = state[0], np.array(state[1]), state[2]

    @property
    def likeness(self) -> float:
        """The mean inner product of two different vectors."""
        return (float(self._sum @ self._sum) - self._energy) / max(self.count * (self.count - 1), 1)


class RecentImages:
    """Tells a new image from a near copy of one of the last few, as a still camera gives, by a sample of features."""

    def __init__(self, width: int) -> None:
        self._stride = -(-width // SAMPLED_FEATURES)
        self.samples = np.empty((0, len(range(0, width, self._stride))))

    def are_new(self, standardised: np.ndarray) -> np.ndarray:
        new = np.zeros(len(standardised), bool)
        for index, sample in enumerate(standardised[:, :: self._stride] * self._stride**0.5):
            new[index] = (np.square(self.samples - sample).sum(1) > COPY_ENERGY).all()
            if new[index]:
                self.samples = np.vstack([sample, self.samples[: RECENT_IMAGES - 1]])
        return new
