"""From a PyTorch model to an FP32 ONNX graph: trace it, rewrite it in real numbers, and lower its transforms."""

import inspect
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from dgdeploy import choices
from dgdeploy.errors import DgdeployError
from dgdeploy.export import capture
from dgdeploy.export.lowerings.base import Lowering
from dgdeploy.export.lowerings.registry import LOWERINGS
from dgdeploy.export.onnx_graph import to_graph
from dgdeploy.export.origins import modules_of
from dgdeploy.export.rewriting.decompositions import decomposed
from dgdeploy.export.rewriting.interpreter import RealProgram
from dgdeploy.export.tracing_aids import transforms_on_axes_in_any_order
from dgdeploy.manifest import TensorSpec
from dgdeploy.nn import FrequencyNorm, in_form

log = logging.getLogger(__name__)


@dataclass
class Translation:
    model: ir.Model
    lowering: Any  # a value of ExportInfo.lowering
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    min_batch: int = 1  # outside this range, the model takes a path that was not traced
    max_batch: int | None = None
    skipped_checks: list[str] = field(default_factory=list)  # the model's own, which the graph does not make


def translate(
    model: nn.Module | ExportedProgram,
    example_inputs: tuple[Any, ...],
    *,
    lowering: choices.Lowering,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_batch: bool = True,
) -> Translation:
    """The model is left as it was. A program keeps the batch that it was traced with, fixed or dynamic.

    Nodes are named `<module path>/<OpType>_<n>`, and those that must stay in FP32 carry `FP32_MARK`.
    """
    choices.require_choice("lowering", lowering, choices.Lowering)
    closed = lowering in ("auto", "closed-form")
    method = LOWERINGS["matmul" if closed else lowering]()
    with capture.quietly(), transforms_on_axes_in_any_order():
        if isinstance(model, ExportedProgram):
            program, dac_layers = model, _traced_dac_layers(model)
        else:
            module = capture.inference_copy(model)
            input_names = input_names or _argument_names(module, example_inputs)
            program, dac_layers = _traced(module, example_inputs, None if closed else method, dynamic_batch)
        batched = capture.batched_inputs(program)
        real_program = RealProgram(decomposed(program), method, dac_layers)
        label = _label(lowering, real_program, bool(dac_layers), was_traced=program is model)

        count = len(real_program.schedule.outputs)
        if not count:
            raise DgdeployError("The model returns no tensor", "Return a tensor, or a tuple, list or dict of them.")
        output_names = output_names or (["output"] if count == 1 else [f"output_{index}" for index in range(count)])
        input_names = input_names or list(capture.input_examples(program))
        output_names = [f"{name}_out" if name in input_names else name for name in output_names]
        examples = tuple(map(as_real, capture.tensors_in(example_inputs)))
        rewritten = capture.trace(real_program, examples, batched)
        if capture.batched_inputs(rewritten) != batched:
            raise DgdeployError(
                "PyTorch fixed the size of the batch while it decomposed the model",
                "Trace the program with another batch size, such as 11, or export a fixed batch.",
            )
        graph = to_graph(rewritten, input_names, output_names)
        _add_functions(graph, method)
        method.finish(graph)

    log.info(_DESCRIPTIONS.get(label, f"Lowered the transforms with {label}"))
    if not any(batched):
        log.info("The batch is fixed, as it was when the model was traced: the export takes only these input shapes")
    least, greatest = capture.batch_limits(program)
    if least > 1 or greatest:
        sizes = f"{least} to {greatest}" if greatest else f"{least} or more"
        log.warning(f"The model was traced for batches of {sizes}, and the export takes that path at every size")
    return Translation(graph, label, _specs(graph.graph.inputs), _specs(graph.graph.outputs), least, greatest)


def as_real(tensor: Tensor) -> Tensor:
    """A tensor as it crosses an export's boundary: a complex one gains a last axis of 2."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.resolve_neg()


_DESCRIPTIONS = {
    "none": "The model has no transform to lower",
    "closed-form": "Exported DAC's layers in their closed form, which needs no transform",
    "closed-form+matmul": "Exported DAC's layers in their closed form, and lowered the other transforms with matmul",
}


def _traced(
    module: nn.Module, arguments: tuple[Any, ...], method: Lowering | None, dynamic_batch: bool
) -> tuple[ExportedProgram, set[str]]:
    """`method` chooses the form of DAC's layers. Without one they take the closed form."""
    dac_layers = {path for path, child in module.named_modules() if isinstance(child, FrequencyNorm)}
    if dac_layers:
        module = method.prepare(module) if method else in_form(module, "closed")
    return capture.trace_model(module, arguments, dynamic_batch=dynamic_batch), dac_layers


def _traced_dac_layers(program: ExportedProgram) -> set[str]:
    modules = {entry for node in program.graph.nodes for entry in modules_of(node)}
    return {path for path, kind in modules if kind.startswith(FrequencyNorm.__module__) and kind.endswith("Norm")}


def _label(lowering: str, program: RealProgram, has_dac: bool, *, was_traced: bool) -> str:
    """What was done, in the manifest's words. A lowering that was asked for is used, or refused."""
    transforms = [program.origins[node] for node in program.transforms]
    if lowering == "closed-form" and transforms:
        raise DgdeployError(
            f"closed-form is only for DAC's layers, and the model has an FFT{transforms[0].place}",
            "Use the lowering auto or matmul.",
        )
    dac_in_fft_form = any(path in program.dac_layers for node in program.transforms for path, _ in modules_of(node))
    closed = has_dac and not dac_in_fft_form and (was_traced or lowering in ("auto", "closed-form"))
    if closed and lowering not in ("auto", "closed-form") and not transforms:
        raise DgdeployError(
            f"The program holds DAC's layers in their closed form, so {lowering} has no transform to lower",
            "Use the lowering auto, or export the module itself.",
        )
    if lowering in ("auto", "closed-form"):
        return "+".join(["closed-form"] * closed + ["matmul"] * bool(transforms)) or "none"
    return lowering if transforms or has_dac else "none"


def _argument_names(module: nn.Module, arguments: tuple[Any, ...]) -> list[str] | None:
    """The names in `forward`, as they are spelt there. None where they do not map to tensors one to one."""
    try:
        bound = inspect.signature(module.forward).bind(*arguments).arguments
    except TypeError as error:
        cause = f"The examples do not fit the model's `forward` ({error})"
        raise DgdeployError(cause, "Pass one example for each of its arguments, in a tuple.") from error
    names = [name for name, value in bound.items() if isinstance(value, Tensor)]
    return names if len(names) == len(capture.tensors_in(arguments)) else None


def _add_functions(model: ir.Model, method: Lowering) -> None:
    for build in method.functions():
        function = build()
        if any(node.op_identifier() == function.identifier() for node in model.graph):
            model.functions[function.identifier()] = function


def _specs(values: Iterable[Any]) -> list[TensorSpec]:
    return [
        TensorSpec(
            name=value.name,
            dtype=value.dtype.numpy().name,
            shape=tuple(size if isinstance(size, int) else None for size in value.shape),
        )
        for value in values
    ]
