"""FP16 where it pays: products with weights, and the cheap nodes between them.

Everything else stays FP32, and with it every reduction, normalisation and spectrum, and the graph's inputs and outputs.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from dgdeploy.export.onnx_graph import FP32_MARK

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# These follow an FP16 input, to save a pair of casts. None of them can make a value much larger.
FOLLOWERS = {
    *("Add", "Sub", "Mul", "Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Tanh"),
    *("MaxPool", "Concat", "Split", "Slice", "Gather", "Pad"),
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"),
}


def convert_to_fp16(model: ir.Model) -> None:
    graph = model.graph
    half_of: dict[ir.Value, ir.Value] = {}  # an FP32 value -> its FP16 twin
    computed_in_half: set[ir.Value] = set()
    for node in list(graph):
        if not _runs_in_half(node, computed_in_half):
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype == FLOAT:
                if value not in half_of:
                    half_of[value] = _narrowed(value, graph, before=node)
                node.replace_input_with(index, half_of[value])
        for output in node.outputs:
            if output.dtype == FLOAT:
                wide = _widen_after(node, output, graph)
                half_of[wide] = output
                computed_in_half.add(wide)
    RemoveUnusedNodesPass()(model)


def _runs_in_half(node: ir.Node, computed_in_half: set[ir.Value]) -> bool:
    inputs = [value for value in node.inputs if value is not None]
    if node.domain or FP32_MARK in node.metadata_props or node.outputs[0].dtype != FLOAT:
        return False
    if any(value.dtype is None or _is_out_of_range(value) for value in inputs):
        return False
    if node.op_type == "Mul" and inputs[0] is inputs[1]:  # a square, on its way to a variance
        return False
    return node.op_type in PRODUCTS or (node.op_type in FOLLOWERS and any(v in computed_in_half for v in inputs))


def _is_out_of_range(value: ir.Value) -> bool:
    """A constant that is too large, or a lone tiny one: an epsilon that became zero would guard nothing."""
    constant = ir.convenience.get_const_tensor(value)
    if constant is None or value.dtype != FLOAT:
        return False
    largest, limits = float(np.abs(constant.numpy()).max(initial=0)), np.finfo(np.float16)
    return largest > float(limits.max) or (constant.size == 1 and 0 < largest < float(limits.tiny))


def _narrowed(value: ir.Value, graph: ir.Graph, before: ir.Node) -> ir.Value:
    name = f"{value.name}.fp16"
    if (constant := ir.convenience.get_const_tensor(value)) is not None:
        weights = ir.val(name, const_value=ir.tensor(constant.numpy().astype(np.float16), name=name))
        weights.dtype, weights.shape = HALF, value.shape
        graph.register_initializer(weights)
        return weights
    narrow = ir.val(name, HALF, value.shape)
    graph.insert_before(before, ir.node("Cast", [value], {"to": HALF}, outputs=[narrow], name=f"{before.name}.{name}"))
    return narrow


def _widen_after(node: ir.Node, output: ir.Value, graph: ir.Graph) -> ir.Value:
    """Make `output` FP16, and hand its name and its readers to an FP32 cast of it."""
    name = output.name
    output.name, output.dtype = f"{name}.fp16", HALF
    wide = ir.val(name, FLOAT, output.shape)
    output.replace_all_uses_with(wide, replace_graph_outputs=True)
    graph.insert_after(node, ir.node("Cast", [output], {"to": FLOAT}, outputs=[wide], name=f"{node.name}.{name}.fp32"))
    return wide
