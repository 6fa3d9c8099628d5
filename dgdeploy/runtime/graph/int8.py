"""Fitting an INT8 export to the runtime that is about to take it. The file itself runs on any of them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dgdeploy.runtime.graph.edits import drop_unused, replace_nodes

CPU_ONLY = "dgdeploy.cpu_only"  # marks the DQ of a pair that only a CPU needs
UNSIGNED_ZERO = "dgdeploy.unsigned_zero"
ROUNDING = {"QuantizeLinear", "DequantizeLinear"}


def has_cpu_pairs(model: onnx.ModelProto) -> bool:
    return any(map(_is_cpu_only, model.graph.node))


def drop_cpu_pairs(model: onnx.ModelProto) -> None:
    """Leave the pairs where TensorRT wants them, so that it fuses each convolution with its sum and activation."""
    producers = {node.output[0]: node for node in model.graph.node}
    marked = filter(_is_cpu_only, model.graph.node)
    _bypass(model.graph, {node.output[0]: producers[node.input[0]].input[0] for node in marked})


def can_be_unsigned(model: onnx.ModelProto) -> bool:
    """Whether activations are rounded as an export spells it: in pairs, on constant grids, around a signed zero."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    rounded = {node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"}

    def is_as_exported(node: onnx.NodeProto) -> bool:
        if node.op_type not in ROUNDING:
            return rounded.isdisjoint(node.input)
        value, *grid = node.input
        if len(grid) != 2 or not all(name in constants for name in grid):
            return False
        if value in constants:
            return node.op_type == "DequantizeLinear"
        zero = constants[grid[1]]
        is_signed_zero = zero.data_type == TensorProto.INT8 and zero.raw_data == b"\0"
        return is_signed_zero and (node.op_type == "QuantizeLinear" or value in rounded)

    return all(map(is_as_exported, model.graph.node))


def make_unsigned(model: onnx.ModelProto) -> None:
    """The same arithmetic in the form that ONNX Runtime keeps in integers from end to end on a CPU.

    Activations become unsigned, with zero at 128. A Relu then clips the integers, and is never seen in float.
    """
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    rounded = {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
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
    _bypass(graph, same)
    for index in reversed(range(len(graph.value_info))):  # another tool may have recorded them as signed
        if graph.value_info[index].name in rounded:
            del graph.value_info[index]


def _is_cpu_only(node: onnx.NodeProto) -> bool:
    return any(entry.key == CPU_ONLY for entry in node.metadata_props)


def _bypass(graph: onnx.GraphProto, replacements: dict[str, str]) -> None:
    """Read each key's replacement instead, and drop what is then unused."""
    for node in graph.node:
        for index, name in enumerate(node.input):
            while name in replacements:
                name = replacements[name]
            node.input[index] = name
    drop_unused(graph)
