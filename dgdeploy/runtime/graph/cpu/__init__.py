"""DAC's layers in the operators that ONNX Runtime runs on a CPU without leaving its convolutions' memory layout.

In FP32 that layout is blocked by channel, and in INT8 it is channels-last. An operator that does not know it makes
the runtime copy the whole map out and back. Each edit keeps the arithmetic, up to rounding, and leaves alone a graph
that is not wired as it expects.
"""

import onnx

from dgdeploy.runtime.graph.cpu.blocked import keep_blocked
from dgdeploy.runtime.graph.cpu.channels_last import keep_channels_last
from dgdeploy.runtime.graph.int8 import can_be_unsigned, has_cpu_pairs, make_unsigned


def fit_to_cpu(model: onnx.ModelProto) -> None:
    if not has_cpu_pairs(model):
        keep_blocked(model)
    elif can_be_unsigned(model):
        make_unsigned(model)
        keep_channels_last(model)
