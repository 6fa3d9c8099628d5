"""What an INT8 export marks in its graph, and the form of it that TensorRT is given."""

import onnx
from onnx import TensorProto, helper

from dgdeploy.runtime.graph.edits import bypass, replace_nodes

CPU_ONLY = "dgdeploy.cpu_only"  # marks the DQ of a pair, or a clip, that only a CPU needs
HALF_ON_GPU = "dgdeploy.half_on_gpu"  # marks a float product that the export found accurate enough in FP16
ROUNDING = {"QuantizeLinear", "DequantizeLinear"}
SCALE_BITS = 4  # the significant bits of an activation's scale


def fit_to_gpu(model: onnx.ModelProto) -> bool:
    """Whether it changed anything.

    Without the CPU's pairs, TensorRT fuses each convolution with its sum and activation. In FP16, the layers that
    are not INT8 use tensor cores too.
    """
    graph = model.graph
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type in ROUNDING}
    pairs = (node for node in graph.node if node.op_type in ROUNDING and is_marked(node, CPU_ONLY))
    unrounded = idle_clips(graph) | {node.output[0]: sources[node.input[0]] for node in pairs}
    if not (unrounded or any(is_marked(node, HALF_ON_GPU) for node in graph.node)):
        return False
    bypass(graph, unrounded)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        nodes += _in_half(node) if is_marked(node, HALF_ON_GPU) else [node]
    replace_nodes(graph, nodes)
    return True


def idle_clips(graph: onnx.GraphProto) -> dict[str, str]:
    """The output and the input of each clip that changes nothing, and is there to steer a plain ONNX Runtime."""
    return {
        node.output[0]: node.input[0] for node in graph.node if node.op_type == "Clip" and is_marked(node, CPU_ONLY)
    }


def _in_half(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    result, casts = node.output[0], []
    for index, name in enumerate(node.input):
        if name:
            node.input[index] = f"{result}.input{index}.fp16"
            casts.append(helper.make_node("Cast", [name], [node.input[index]], to=TensorProto.FLOAT16))
    node.output[0] = f"{result}.fp16"
    return [*casts, node, helper.make_node("Cast", node.output, [result], to=TensorProto.FLOAT)]


def is_marked(node: onnx.NodeProto, mark: str) -> bool:
    return any(entry.key == mark for entry in node.metadata_props)
