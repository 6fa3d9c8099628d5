"""DAC's layers in the operators that ONNX Runtime runs on a CPU without leaving its convolutions' memory layout.

In FP32 that layout is blocked by channel, and few operators know it. Any other makes the runtime copy the whole
map out and back, and stops it from fusing the block's sum and Relu into a convolution. In INT8 it is channels-last.
Each edit keeps the arithmetic, and leaves alone a graph that is not wired as it expects.
"""

import numpy as np
import onnx
from onnx import NodeProto

from dgdeploy.runtime.graph_editor import GraphEditor
from dgdeploy.runtime.int8_edits import for_onnxruntime_cpu, has_cpu_pairs

SMALLEST_SCALE = 1e-12  # one that is folded into a convolution is divided by again


def for_cpu(model: onnx.ModelProto) -> onnx.ModelProto:
    return _in_channels_last_layout(for_onnxruntime_cpu(model)) if has_cpu_pairs(model) else _in_blocked_layout(model)


def _in_blocked_layout(original: onnx.ModelProto) -> onnx.ModelProto:
    graph = GraphEditor(original)
    for add, x, scale, other in graph.scaled_sums():
        if graph.made_by(other, "InstanceNormalization") and graph.map_shape(other) == graph.map_shape(x):
            _style_norm(graph, add, x, scale, other)
        else:
            _shortcut_norm(graph, add, x, scale, other)
    return graph.finished()


def _style_norm(graph: GraphEditor, add: NodeProto, x: str, scale: np.ndarray, normalised: str) -> None:
    """A depthwise convolution scales in the blocked layout, and takes in the sum if its other half is blocked too."""
    graph.replace(
        add,
        ("MaxPool", [normalised], {"kernel_shape": [1, 1]}),  # changes nothing but the layout
        ("Conv", [x, scale.reshape(-1, 1, 1, 1)], {"group": scale.size, "kernel_shape": [1, 1]}),
        ("Add", ["_", "_0"], {}),
    )


def _shortcut_norm(graph: GraphEditor, add: NodeProto, x: str, scale: np.ndarray, shift: str) -> None:
    """The scale goes into the convolution before, and the shift is spread out, since a broadcast sum is slower."""
    convolution, means = graph.made_by(x, "Conv"), list(filter(graph.is_spatial_mean, graph.readers[x]))
    shape = graph.map_shape(x)
    if not (convolution and shape and len(convolution.input) == 2 and len(means) == 1 and len(graph.readers[x]) == 2):
        return
    weights = graph.array(convolution.input[1])
    if weights is None or graph.map_shape(shift) != [shape[0], 1, 1]:
        return
    scale = np.where(np.abs(scale) < SMALLEST_SCALE, np.float32(SMALLEST_SCALE), scale)
    convolution.input[1] = graph.constant(weights * scale.reshape(-1, 1, 1, 1))
    assert means[0]
    graph.replace(means[0], ("GlobalAveragePool", [x], {}), ("Div", ["_", scale], {}))
    spread = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    graph.replace(
        add,
        ("MaxPool", [shift], {"kernel_shape": [1, 1]}),
        ("Resize", ["_", "", np.array([1, 1, *shape[1:]], np.float32)], dict(spread)),
        ("Add", [x, "_"], {}),
    )


def _in_channels_last_layout(original: onnx.ModelProto) -> onnx.ModelProto:
    graph = GraphEditor(original)
    for mean in filter(graph.is_spatial_mean, graph.nodes("ReduceMean")):  # twenty times faster as a product
        shape = graph.map_shape(mean.input[0])
        assert shape
        channels, height, width = shape
        graph.replace(
            mean,
            ("Transpose", [mean.input[0]], {"perm": [0, 2, 3, 1]}),
            ("Reshape", ["_", np.array([0, height * width, channels])], {}),
            ("MatMul", [np.full((1, height * width), 1 / (height * width), np.float32), "_"], {}),
            ("Reshape", ["_", np.array([0, channels, 1, 1])], {}),
        )
    for node in graph.nodes("Sub") + graph.nodes("Mul"):
        constant, shape = graph.array(node.input[1]), graph.map_shape(node.input[0])
        if constant is not None and shape and constant.shape == (1, 3, 1, 1):  # or it loops over three values at a time
            node.input[1] = graph.constant(np.tile(constant, shape[2]))
    return graph.finished()
