"""DAC's layers in INT8, on maps whose channels come last. The runtime cancels these transposes against its own."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from dgdeploy.runtime.graph.cpu.editor import GraphEditor, ScaledSum
from dgdeploy.runtime.graph.int8 import SCALE_BITS

TO_LAST = [0, 2, 3, 1]
MOST_EXACT_POSITIONS = 2 ** (24 - 7 - SCALE_BITS)  # FP32 has 24 bits for a sum of levels times their scale


def keep_channels_last(model: onnx.ModelProto) -> None:
    graph = GraphEditor(model)
    for mean in graph.spatial_means():
        _mean(graph, mean)
    for layer in graph.scaled_sums():
        if norm := graph.instance_norm_in(layer):
            _style_norm(graph, layer, norm)
    for node in graph.nodes("Sub") + graph.nodes("Mul"):
        constant, shape = graph.array(node.input[1]), graph.map_shape(node.input[0])
        if constant is not None and shape and constant.shape == (1, 3, 1, 1):  # or it loops over three values at a time
            node.input[1] = graph.constant(np.tile(constant, shape[2]))
    graph.finish()


def _mean(graph: GraphEditor, node: NodeProto) -> None:
    """Sixty times faster as a product of integers. The sum in float is exact too, so its order does not matter."""
    channels, height, width = graph.map_shape(node.input[0])
    source, count = graph.made_by(node.input[0], "DequantizeLinear"), height * width
    if not source or count > MOST_EXACT_POSITIONS:
        return
    levels, step, zero = source.input
    positions = graph.add("Reshape", graph.add("Transpose", levels, perm=TO_LAST), np.array([0, -1, channels]))
    sums = graph.add("MatMulInteger", np.ones((1, count), np.uint8), positions, np.array(0, np.uint8), zero)
    total = graph.add("Mul", graph.add("Cast", sums, to=TensorProto.FLOAT), step)
    mean = graph.add("Div", total, np.array(count, np.float32))
    graph.replace(node, graph.add("Reshape", mean, np.array([0, channels, 1, 1])))


def _style_norm(graph: GraphEditor, layer: ScaledSum, norm: NodeProto) -> None:
    """The instance norm takes channels first. A reshape makes the runtime transpose the integers, not the floats."""
    if not (source := graph.made_by(layer.x, "DequantizeLinear")):
        return
    channels, height, width = layer.shape
    levels = graph.add("Reshape", source.input[0], np.array([0, channels, height * width, 1]))
    restored = graph.add("DequantizeLinear", levels, *source.input[1:])
    x = graph.add("Reshape", restored, np.array([0, 0, -1]))  # as its one reader, or it would run once for each
    attributes = {attribute.name: attribute.f for attribute in norm.attribute}
    normalised = graph.add("InstanceNormalization", x, *norm.input[1:], **attributes)
    result = graph.add("Add", normalised, graph.add("Mul", x, layer.scale[..., 0]))
    graph.replace(layer.node, graph.add("Reshape", result, np.array([0, channels, height, width])))
