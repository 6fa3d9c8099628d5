"""Inputs for a model whose data is not at hand."""

from collections.abc import Mapping, Sequence

import numpy as np

from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.backends.base import Tensors


def noise_feeds(
    specs: Sequence[TensorSpec], ranges: Mapping[str, tuple[float, float]], size: int, seed: int
) -> Tensors:
    """Uniform noise within each input's range: by default -1 to 1, or 0 to 1 for integers."""
    generator, feeds = np.random.default_rng(seed), {}
    for spec in specs:
        shape = [size if axis is None else axis for axis in spec.shape]
        if np.issubdtype(spec.dtype, np.floating):
            values: np.ndarray = generator.uniform(*ranges.get(spec.name, (-1, 1)), shape)
        else:
            low, high = ranges.get(spec.name, (0, 1))
            values = generator.integers(int(low), int(high), shape, endpoint=True)
        feeds[spec.name] = np.asarray(values).astype(spec.dtype)
    return feeds
