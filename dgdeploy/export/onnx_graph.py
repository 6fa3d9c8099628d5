"""From a program of real operators to a tidy ONNX graph, by way of PyTorch's exporter."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn
from torch.export import ExportedProgram

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.export.origins import ANNOTATION, Origin
from dgdeploy.export.placement import widen_for_cuda

OPSET = 18  # ONNX Runtime 1.23 lacks CUDA kernels for the later versions of Pad, Resize and AveragePool
IR_VERSION = 10
BATCH = "batch"
FP32_MARK = "dgdeploy.fp32"
# The one free-form field of a traced node that the exporter copies to the ONNX nodes that it becomes.
CARRIER = "pkg.torch.onnx.stack_trace"
MOST_FOLDED_ELEMENTS = 2**16
CLAMPS = ("Clip", "Relu", "Min", "Max")
NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def to_graph(program: ExportedProgram, input_names: Sequence[str], output_names: Sequence[str]) -> ir.Model:
    """An optimised graph whose nodes are named after their modules, and that holds no path of this machine."""
    for node in program.graph.nodes:
        node.meta["stack_trace"] = node.meta.get("custom", {}).get(ANNOTATION, "")
    try:
        exported = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        raise _refusal(program, error) from error
    assert exported is not None
    model = exported.model
    model.ir_version = IR_VERSION
    try:
        _optimise(model)
    except RuntimeError as error:
        cause = f"ONNX Script cannot optimise the translated model ({first_line(list(_causes(error))[-1])[:160]})"
        raise DgdeployError(cause, "Export a fixed batch, or write that step with other operators.") from error
    widen_for_cuda(model.graph)
    _label_nodes(model.graph)
    _name_boundary(model, input_names, output_names)
    return model


def to_function(domain: str, name: str, module: nn.Module, examples: Mapping[str, Tensor], dynamic: Any) -> ir.Function:
    """A model-local function that computes what `module(*examples)` does."""
    program = torch.export.export(module, tuple(examples.values()), dynamic_shapes=(tuple(dynamic),))
    graph = to_graph(program, list(examples), ["y"]).graph
    for value in list(graph.initializers.values()):  # a function may have none
        node = ir.node("Constant", [], {"value": value.const_value}, name=f"/Constant_{value.name}")
        graph.insert_before(graph[0], node)
        value.replace_all_uses_with(node.outputs[0])
        node.outputs[0].name = graph.initializers.pop(str(value.name)).name
    for value in _values(graph):
        value.shape = value.type = None  # they differ from one call to the next
    return ir.Function(domain, name, graph=graph, attributes=[])


def _optimise(model: ir.Model) -> None:
    passes.InlinePass()(model)
    for node in model.graph:
        source = node.inputs[0] if node.op_type == "BatchNormalization" else None
        producer = source.producer() if source and len(source.uses()) == 1 else None
        if producer and producer.op_type in ("Conv", "ConvTranspose", "Gemm") and CARRIER in producer.metadata_props:
            node.metadata_props[CARRIER] = producer.metadata_props[CARRIER]  # the fused node is named after this one
    onnxscript.optimizer.fold_constants(model, output_size_limit=MOST_FOLDED_ELEMENTS)
    # The optimiser takes `x + 1e-8` for `x + 0` and `x * (1 - 1e-6)` for `x * 1`, and such guards keep a model finite.
    # It also merges two clamps wrongly where their ranges do not overlap.
    hidden = {
        node: node.op_type for node in model.graph.all_nodes() if _almost_does_nothing(node) or _clamps_again(node)
    }
    for node, op_type in hidden.items():
        node.op_type = f"Hidden{op_type}"
    onnxscript.optimizer.optimize(model, output_size_limit=MOST_FOLDED_ELEMENTS)
    for node, op_type in hidden.items():
        node.op_type = op_type
    # Equal matrices become one, and then so do equal transforms of one signal.
    passes.DeduplicateHashedInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.OutputFixPass()(model)


def _almost_does_nothing(node: ir.Node) -> bool:
    operands = filter(None, node.inputs) if node.op_type in NEUTRAL else ()
    constants = [tensor for tensor in map(ir.convenience.get_const_tensor, operands) if tensor is not None]
    return any(
        tensor.size == 1 and 0 < abs(tensor.numpy().item() - NEUTRAL[node.op_type]) < 1e-4 for tensor in constants
    )


def _clamps_again(node: ir.Node) -> bool:
    return node.op_type in CLAMPS and any(source.op_type in CLAMPS for source in node.predecessors())


def _label_nodes(graph: ir.Graph) -> None:
    nodes = list(graph.all_nodes())
    origins: dict[ir.Node, Origin | None] = {}
    for node in reversed(nodes):  # a node that the exporter added, such as a Cast, belongs with what reads it
        readers = (origins.get(reader) for reader in node.successors())
        origins[node] = Origin.decoded(node.metadata_props.get(CARRIER)) or next(filter(None, readers), None)
    for index, node in enumerate(nodes):
        origin = origins[node] or Origin()
        node.name, node.doc_string = f"{origin.module}/{node.op_type}_{index}", None
        node.metadata_props.clear()
        node.meta[ANNOTATION] = origin  # for messages; this is not written to the file
        if origin.fp32:
            node.metadata_props[FP32_MARK] = "1"
    holders: list[ir.Graph | ir.Value] = [graph, *graph.subgraphs(), *_values(graph)]
    for holder in holders:
        holder.metadata_props.clear()


def _name_boundary(model: ir.Model, input_names: Sequence[str], output_names: Sequence[str]) -> None:
    graph = model.graph
    names = dict(zip([*graph.inputs, *graph.outputs], [*input_names, *output_names], strict=True))
    symbols = {str(size) for value in graph.inputs for size in value.shape or () if not isinstance(size, int)}

    def renamed(size: Any) -> Any:
        if isinstance(size, int) or size.value is None:
            return size
        return re.sub(r"\w+", lambda word: BATCH if word[0] in symbols else word[0], str(size))

    for value in _values(graph):
        if value not in names and value.name in names.values():
            value.name = f"{value.name}.inner"
        value.name = names.get(value, value.name)
        if value.shape is not None:
            value.shape = ir.Shape([renamed(size) for size in value.shape])


def _values(graph: ir.Graph) -> list[ir.Value]:
    outputs = [output for node in graph.all_nodes() for output in node.outputs]
    return [*graph.inputs, *graph.initializers.values(), *outputs]


def _refusal(program: ExportedProgram, error: BaseException) -> DgdeployError:
    causes = list(_causes(error))
    remedy = "Replace it with operators that ONNX has, or move that step out of the model."
    named = re.search(r"target=torch\.ops\.([\w.]+)", "\n".join(map(str, causes)))
    if not named:
        return DgdeployError(f"PyTorch could not translate the model to ONNX ({first_line(causes[-1])})", remedy)
    nodes = list(program.graph.nodes)
    if all(str(node.target) != named[1] for node in nodes):  # it is a piece of an operator that the user wrote
        with suppress(Exception):  # these are private, and only improve a message
            from torch.onnx._internal.exporter._fx_passes import decompose_with_registry
            from torch.onnx._internal.exporter._registration import ONNXRegistry

            nodes = list(decompose_with_registry(program, ONNXRegistry.from_torchlib()).graph.nodes)
    origins = (Origin.decoded(node.meta.get("stack_trace")) for node in nodes if str(node.target) == named[1])
    place = next(filter(None, origins), Origin()).place
    return DgdeployError(f"The operator {named[1]}{place} has no ONNX form ({first_line(causes[-1])[:160]})", remedy)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
