"""Keeping a graph within the kernels of ONNX Runtime's CUDA provider, and naming the nodes that are not.

The tables are those of ONNX Runtime 1.32 at opset 18, for the operators that PyTorch's exporter writes.
"""

from itertools import product

import onnx_ir as ir
from onnx_ir import DataType

NO_KERNEL = frozenset({"Col2Im", "Det", "Hardmax", "LpPool", "MaxUnpool", "Multinomial", "Unique"})
INTEGERS = (DataType.INT32, DataType.INT64)
NO_INTEGER_KERNEL = frozenset(
    {"ArgMax", "ArgMin", "Einsum", "MatMul", "Pad", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"}
)
NO_INT64_KERNEL = frozenset({"ReduceL1", "ReduceL2", "ReduceMean", "ReduceProd"})

_SMALL = (DataType.UINT8, DataType.INT8, DataType.INT16)
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MOVES = ("DepthToSpace", "GatherND", "Pad", "SpaceToDepth", "Tile")
# For an operator that lacks a kernel for some type, one that holds the same values exactly.
WIDER = {
    **dict.fromkeys(product((*_COMPARISONS, *_MOVES, "ArgMax", "ArgMin", "Max", "Min"), _SMALL), DataType.FLOAT),
    **dict.fromkeys(product(("Clip", "GatherND", "Relu"), [DataType.INT32]), DataType.INT64),
    **dict.fromkeys(product(["Mod"], _SMALL), DataType.INT32),
    ("Tile", DataType.BOOL): DataType.INT32,
}


def widen_for_cuda(graph: ir.Graph) -> None:
    for node in _nodes_on_data(graph):
        narrow = _first_type(node)
        if narrow is None or (wide := WIDER.get((node.op_type, narrow))) is None:
            continue
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype == narrow:
                cast = _cast(value, wide, f"{node.outputs[0].name}.input_{index}")
                graph.insert_before(node, cast)
                node.replace_input_with(index, cast.outputs[0])
        if (result := node.outputs[0]).dtype == narrow:
            result.dtype = wide
            cast = _cast(result, narrow, f"{result.name}.narrow")
            result.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
            cast.replace_input_with(0, result)
            graph.insert_after(node, cast)


def nodes_without_cuda(graph: ir.Graph) -> list[ir.Node]:
    """Arithmetic on shapes apart, which belongs on the CPU."""
    return [
        node
        for node in _nodes_on_data(graph)
        if node.op_type in NO_KERNEL
        or (node.op_type in NO_INTEGER_KERNEL and _first_type(node) in INTEGERS)
        or (node.op_type in NO_INT64_KERNEL and _first_type(node) == DataType.INT64)
    ]


def _nodes_on_data(graph: ir.Graph) -> list[ir.Node]:
    data, nodes = set(graph.inputs), []
    for node in graph:
        if node.op_type not in ("Shape", "Size") and data.intersection(node.inputs):
            data.update(node.outputs)
            nodes.append(node)
    return nodes


def _first_type(node: ir.Node) -> DataType | None:
    return node.inputs[0].dtype if node.inputs[0] else None


def _cast(value: ir.Value, dtype: DataType, name: str) -> ir.Node:
    return ir.node("Cast", [value], {"to": dtype}, outputs=[ir.val(name, dtype, value.shape)])
