"""An INT8 export's arithmetic, in the form that ONNX Runtime keeps in integers from end to end on a CPU."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dgdeploy.runtime.graph.edits import bypass, replace_nodes
from dgdeploy.runtime.graph.int8 import ROUNDING, idle_clips

UNSIGNED_ZERO = "dgdeploy.unsigned_zero"


def make_unsigned(model: onnx.ModelProto) -> None:
    """Activations become unsigned, with zero at 128. A Relu then clips the integers, and is never seen in float."""
    graph = model.graph
    bypass(graph, idle_clips(graph))
    constants = {tensor.name: tensor for tensor in graph.initializer}
    graph.initializer.append(numpy_helper.from_array(np.array(128, np.uint8), UNSIGNED_ZERO))
    restorers: dict[str, onnx.NodeProto] = {}  # a float value -> the DQ that makes it
    same, nodes = {}, []
    for node in graph.node:
        source = restorers.get(node.input[0]) if node.input else None
        if node.op_type in ROUNDING and node.input[0] not in constants:
            node.input[2] = UNSIGNED_ZERO
        if node.op_type == "Relu" and source:
            clipped = f"{node.output[0]}.clipped"
            nodes.append(helper.make_node("Clip", [source.input[0], UNSIGNED_ZERO], [clipped]))
            node = helper.make_node("DequantizeLinear", [clipped, *source.input[1:]], node.output)
        if node.op_type == "DequantizeLinear" and node.input[0] not in constants:
            restorers[node.output[0]] = node
        if node.op_type == "QuantizeLinear" and source:
            before, after = (numpy_helper.to_array(constants[step.input[1]]) for step in (source, node))
            if before == after:
                same[node.output[0]] = source.input[0]
        nodes.append(node)
    replace_nodes(graph, nodes)
    bypass(graph, same)
