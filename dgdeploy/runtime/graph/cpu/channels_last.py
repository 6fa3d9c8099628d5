"""DAC's layers in INT8, on maps whose channels come last. The runtime cancels these transposes against its own."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from dgdeploy.runtime.graph.cpu.editor import GraphEditor, ScaledSum

TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
CONTRIB_DOMAIN = "com.microsoft"
LARGEST_WEIGHT = 127
SMALLEST_GAIN = 1e-3  # in output steps per input step. A finer grid would overflow the integer bias


def keep_channels_last(model: onnx.ModelProto) -> None:
    if all(entry.domain != CONTRIB_DOMAIN for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(CONTRIB_DOMAIN, 1))
    graph = GraphEditor(model)
    for mean in graph.spatial_means():
        _mean(graph, mean)
    for layer in graph.scaled_sums():
        if norm := graph.instance_norm_in(layer):
            _style_norm(graph, layer, norm)
        else:
            _shortcut_norm(graph, layer)
    for node in graph.nodes("Sub") + graph.nodes("Mul"):
        constant, shape = graph.array(node.input[1]), graph.map_shape(node.input[0])
        if constant is not None and shape and constant.shape == (1, 3, 1, 1):  # or it loops over three values at a time
            node.input[1] = graph.constant(np.tile(constant, shape[2]))
    graph.finish()


def _mean(graph: GraphEditor, node: NodeProto) -> None:
    """Twenty times faster as a product, and three times more on the integers."""
    channels, height, width = graph.map_shape(node.input[0])
    count = height * width
    if source := graph.made_by(node.input[0], "DequantizeLinear"):
        levels, step, zero = source.input
        ones = np.ones((1, count), np.uint8)
        sums = graph.add("MatMulInteger", ones, _positions(graph, levels, channels), np.array(0, np.uint8), zero)
        share = graph.add("Div", step, np.array(count, np.float32))
        mean = graph.add("Mul", graph.add("Cast", sums, to=TensorProto.FLOAT), share)
    else:
        mean = _average(graph, _positions(graph, node.input[0], channels), count)
    graph.replace(node, graph.add("Reshape", mean, np.array([0, channels, 1, 1])))


def _style_norm(graph: GraphEditor, layer: ScaledSum, norm: NodeProto) -> None:
    """The runtime's instance norm takes channels first, and uses one core."""
    if not graph.made_by(layer.x, "DequantizeLinear"):  # rounded values bound how much the variance can cancel
        return
    channels, height, width = layer.shape
    epsilon = np.array(next((a.f for a in norm.attribute if a.name == "epsilon"), 1e-5), np.float32)
    x = _positions(graph, layer.x, channels)
    mean, mean_square = (_average(graph, values, height * width) for values in (x, graph.add("Mul", x, x)))
    variance = graph.add("Relu", graph.add("Sub", mean_square, graph.add("Mul", mean, mean)))
    gain = graph.add("Div", norm.input[1], graph.add("Sqrt", graph.add("Add", variance, epsilon)))
    shift = graph.add("Sub", norm.input[2], graph.add("Mul", gain, mean))
    result = graph.add("Add", graph.add("Mul", x, graph.add("Add", gain, layer.scale.ravel())), shift)
    graph.replace(layer.node, _as_map(graph, result, layer.shape))


def _shortcut_norm(graph: GraphEditor, layer: ScaledSum) -> None:
    """One pass from integers to integers: a depthwise convolution of each image, with its shift as the bias."""
    channels, height, width = layer.shape
    source = graph.made_by(layer.x, "DequantizeLinear")
    roundings = [node for node in graph.readers[layer.node.output[0]] if node and node.op_type == "QuantizeLinear"]
    if not source or len(roundings) != 1 or graph.map_shape(layer.other) != [channels, 1, 1]:
        return
    input_step, output_step = graph.array(source.input[1]), graph.array(roundings[0].input[1])
    if input_step is None or output_step is None:
        return
    scale = layer.scale.ravel()
    steps = np.maximum(np.abs(scale), SMALLEST_GAIN * output_step / input_step) / np.float32(LARGEST_WEIGHT)
    weights = (np.rint(scale / steps).astype(np.int8).reshape(-1, 1, 1, 1), steps, np.array(0, np.int8))
    inputs = ["image", *source.input[1:], *map(graph.constant, weights), *roundings[0].input[1:], "bias"]
    each_image = helper.make_graph(
        [helper.make_node("QLinearConv", inputs, ["shifted"], domain=CONTRIB_DOMAIN, group=channels, channels_last=1)],
        "each_image",
        [
            helper.make_tensor_value_info("image", TensorProto.UINT8, [1, height, width, channels]),
            helper.make_tensor_value_info("bias", TensorProto.INT32, [channels]),
        ],
        [helper.make_tensor_value_info("shifted", TensorProto.UINT8, [1, height, width, channels])],
    )
    shifts = graph.add("Div", graph.add("Reshape", layer.other, np.array([0, channels])), steps * input_step)
    biases = graph.add("Cast", graph.add("Round", shifts), to=TensorProto.INT32)
    images = graph.add("Unsqueeze", graph.add("Transpose", source.input[0], perm=TO_LAST), np.array([1]))
    result = graph.add("Scan", images, biases, body=each_image, num_scan_inputs=2)
    graph.replace(roundings[0], _as_map(graph, result, layer.shape))


def _positions(graph: GraphEditor, feature_map: str, channels: int) -> str:
    """(N, C, H, W) as (N, H * W, C)."""
    return graph.add("Reshape", graph.add("Transpose", feature_map, perm=TO_LAST), np.array([0, -1, channels]))


def _as_map(graph: GraphEditor, positions: str, shape: list[int]) -> str:
    channels, height, width = shape
    unfolded = graph.add("Reshape", positions, np.array([0, height, width, channels]))
    return graph.add("Transpose", unfolded, perm=TO_FIRST)


def _average(graph: GraphEditor, positions: str, count: int) -> str:
    return graph.add("MatMul", np.full((1, count), 1 / count, np.float32), positions)
