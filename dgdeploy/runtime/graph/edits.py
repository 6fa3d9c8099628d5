"""Steps that edits to a graph share, and copies of one that are changed so that a check can see inside it."""

import copy
from collections.abc import Iterable

import onnx
from onnx import TensorProto, helper


def layer_of(node_name: str | None) -> str:
    """The PyTorch module that a node came from. The exporter names nodes `<module path>/<operator>_<n>`."""
    return (node_name or "").rpartition("/")[0].removeprefix("network.")


def with_outputs(model: onnx.ModelProto, values: Iterable[str]) -> onnx.ModelProto:
    """Also return the named inner values."""
    edited = copy.deepcopy(model)
    present = {output.name for output in model.graph.output}
    edited.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(values) if name not in present)
    return edited


def with_fp16_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """Compute each FP16 node in FP32 and round its result, as a GPU does.

    On a CPU, ONNX Runtime skips that rounding between nodes, and so hides overflow.
    """
    edited = onnx.shape_inference.infer_shapes(model)
    graph = edited.graph
    typed = (*graph.input, *graph.value_info, *graph.output)
    halves = {value.name for value in typed if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    halves |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    nodes, widened = [], set()
    for node in graph.node:
        if node.op_type in {"Cast", "Constant", "ConstantOfShape"}:
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            if name in halves:
                node.input[index] = f"{name}.widened"
                if name not in widened:
                    widened.add(name)
                    nodes.append(helper.make_node("Cast", [name], [node.input[index]], to=TensorProto.FLOAT))
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in halves:
                node.output[index] = f"{name}.unrounded"
                nodes.append(helper.make_node("Cast", [node.output[index]], [name], to=TensorProto.FLOAT16))
    replace_nodes(graph, nodes)
    return edited


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    held = onnx.GraphProto(node=nodes)  # copied first, since some of them live in the list being cleared
    graph.ClearField("node")
    graph.node.extend(held.node)


def bypass(graph: onnx.GraphProto, replacements: dict[str, str]) -> None:
    """Read each key's replacement instead, and drop what is then unused."""
    for node in graph.node:
        for index, name in enumerate(node.input):
            while name in replacements:
                name = replacements[name]
            node.input[index] = name
    drop_unused(graph)


def drop_unused(graph: onnx.GraphProto) -> None:
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(values_read(node))
            kept.append(node)
    replace_nodes(graph, reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def values_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its branches or its body read from outside."""
    inner = [step for attribute in node.attribute for step in attribute.g.node]
    return [*node.input, *(name for step in inner for name in values_read(step))]
