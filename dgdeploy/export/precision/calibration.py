"""The range of each activation, from source images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from dgdeploy.progress import progress
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.graph.edits import with_outputs
from dgdeploy.runtime.graph.int8 import SCALE_BITS
from dgdeploy.runtime.graph_session import GraphSession

LEVELS = 127
# A float's top 16 bits, less its sign, make a histogram bin: no first pass is needed to find the range.
BINS = 0x7F80
BIN_VALUES = ((np.arange(BINS, dtype=np.uint32) << 16) | 0x8000).view(np.float32).astype(np.float64)
# Images that were not calibrated on, those of other domains above all, reach further than those that were.
HEADROOM = 1.2


@dataclass
class Activation:
    histogram: np.ndarray
    channel_sums: np.ndarray
    positions: int = 0

    @property
    def channel_means(self) -> np.ndarray:
        return self.channel_sums / self.positions

    @cached_property
    def scale(self) -> np.float32:
        """The step that minimises the squared error of rounding and clipping together, with headroom."""
        counts = self.histogram.astype(np.float64)
        counts[0] = 0  # zero is exact at any scale
        if not counts.any():
            return np.float32(1)
        limits = BIN_VALUES
        above, first, second = (np.cumsum((counts * limits**power)[::-1])[::-1] for power in range(3))
        clipping = second - 2 * limits * first + limits**2 * above
        rounding = (above[0] - above) * (limits / LEVELS) ** 2 / 12
        # With so few bits, a sum over a map is exact in FP32, so it is the same in any order and on integers.
        fraction, exponent = np.frexp(HEADROOM * limits[np.argmin(clipping + rounding)] / LEVELS)
        return np.float32(np.ldexp(np.rint(fraction * 2**SCALE_BITS), exponent - SCALE_BITS))


def calibrate(graph: onnx.ModelProto, values: Sequence[str], batches: Sequence[Tensors]) -> dict[str, Activation]:
    activations: dict[str, Activation] = {}
    with GraphSession(with_outputs(graph, values)) as session, progress("Calibrating", len(batches)) as advance:
        for feeds in batches:
            outputs = session.run(feeds)
            for name in values:
                _add(activations, name, outputs[name])
            advance(1)
    return activations


def _add(activations: dict[str, Activation], name: str, tensor: np.ndarray) -> None:
    channel_axis = 1 if tensor.ndim == 4 else tensor.ndim - 1
    sums = tensor.sum(tuple(axis for axis in range(tensor.ndim) if axis != channel_axis), dtype=np.float64)
    seen = activations.setdefault(name, Activation(np.zeros(BINS, np.int64), np.zeros_like(sums)))
    seen.histogram += np.bincount(tensor.ravel().view(np.uint32) >> 16 & 0x7FFF, minlength=BINS)[:BINS]
    seen.channel_sums += sums
    seen.positions += tensor.size // sums.size
