"""DAC's layers in FP32, in the few operators that know the layout that is blocked by channel."""

import numpy as np
import onnx

from dgdeploy.runtime.graph.cpu.editor import GraphEditor, ScaledSum

SMALLEST_SCALE = 1e-12  # one that is folded into a convolution is divided by again


def keep_blocked(model: onnx.ModelProto) -> None:
    graph = GraphEditor(model)
    for layer in graph.scaled_sums():
        (_style_norm if graph.instance_norm_in(layer) else _shortcut_norm)(graph, layer)
    graph.finish()


def _style_norm(graph: GraphEditor, layer: ScaledSum) -> None:
    """A depthwise convolution scales in the blocked layout, and takes in the sum if its other half is blocked too."""
    normalised = _blocked(graph, layer.other)
    scaled = graph.add("Conv", layer.x, layer.scale.reshape(-1, 1, 1, 1), group=layer.scale.size, kernel_shape=[1, 1])
    graph.replace(layer.node, graph.add("Add", scaled, normalised))


def _shortcut_norm(graph: GraphEditor, layer: ScaledSum) -> None:
    """The scale goes into the convolution before, and the shift is spread out, since a broadcast sum is slower."""
    x, (channels, height, width) = layer.x, layer.shape
    convolution, means = graph.made_by(x, "Conv"), graph.spatial_means(x)
    if not (convolution and len(convolution.input) == 2 and len(means) == 1 and len(graph.readers[x]) == 2):
        return
    weights = graph.array(convolution.input[1])
    if weights is None or graph.map_shape(layer.other) != [channels, 1, 1]:
        return
    scale = np.where(np.abs(layer.scale) < SMALLEST_SCALE, np.float32(SMALLEST_SCALE), layer.scale)
    convolution.input[1] = graph.constant(weights * scale.reshape(-1, 1, 1, 1))
    graph.replace(means[0], graph.add("Div", graph.add("GlobalAveragePool", x), scale))
    shift = graph.add(
        "Resize",
        _blocked(graph, layer.other),
        "",
        np.array([1, 1, height, width], np.float32),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    graph.replace(layer.node, graph.add("Add", x, shift))


def _blocked(graph: GraphEditor, value: str) -> str:
    return graph.add("MaxPool", value, kernel_shape=[1, 1])  # changes nothing but the layout
