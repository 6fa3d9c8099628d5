"""DAC's layers in the operators that ONNX Runtime runs on a CPU without leaving its convolutions' memory layout.

In FP32 that layout is blocked by channel, and in INT8 it is channels-last. An operator that does not know it makes
the runtime copy the whole map out and back. Each edit leaves alone a graph that is not wired as it expects.

FP32 edits keep the arithmetic up to rounding. INT8 edits must keep every bit, since one value that rounds the other
way changes the roundings after it, and in the end some labels.
"""

import onnx

from dgdeploy.choices import Precision
from dgdeploy.runtime.graph.cpu.blocked import keep_blocked
from dgdeploy.runtime.graph.cpu.channels_last import keep_channels_last
from dgdeploy.runtime.graph.cpu.unsigned import make_unsigned


def fit_to_cpu(model: onnx.ModelProto, precision: Precision) -> None:
    if precision == "int8":
        make_unsigned(model)
        keep_channels_last(model)
    else:
        keep_blocked(model)
