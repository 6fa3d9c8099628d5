"""From a PyTorch model to an FP32 ONNX graph: trace it, rewrite it in real numbers, and lower its transforms."""

import copy
import inspect
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from dgdeploy import choices
from dgdeploy.errors import DgdeployError
from dgdeploy.export import capture, state
from dgdeploy.export.batches import BatchRange, batch_range, stored_conditions, traced_conditions
from dgdeploy.export.copies import inference_copy
from dgdeploy.export.lowerings.registry import LOWERINGS
from dgdeploy.export.onnx_graph import to_graph
from dgdeploy.export.origins import ANNOTATION, modules_of, operator_name, source_line
from dgdeploy.export.placement import nodes_without_cuda
from dgdeploy.export.rewriting.decompositions import decomposed
from dgdeploy.export.rewriting.interpreter import RealProgram
from dgdeploy.export.tracing_aids import transforms_on_axes_in_any_order
from dgdeploy.export.trials import outputs_of, same_outputs, varied
from dgdeploy.manifest import TensorSpec
from dgdeploy.nn import FrequencyNorm, in_form
from dgdeploy.runtime.backends.pytorch.program import ProgramModule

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
    careful: bool = False,
) -> Translation:
    """The model is left as it was. A program keeps the batch that it was traced with, fixed or dynamic.

    Nodes are named `<module path>/<OpType>_<n>`, and those that must stay in FP32 carry `FP32_MARK`.
    `careful` takes the slower, more exact form of each transform, magnitude and sigmoid, whatever reads it.
    """
    choices.require_choice("lowering", lowering, choices.Lowering)
    closed = lowering in ("auto", "closed-form")
    method = LOWERINGS["matmul" if closed else lowering]()
    examples = tuple(map(as_real, capture.tensors_in(example_inputs)))
    with capture.quietly(), transforms_on_axes_in_any_order():
        if isinstance(model, ExportedProgram):
            module, program, dac_layers = None, model, _traced_dac_layers(model)
            checks: list[str] = []
        else:
            module = inference_copy(model)
            arguments = _bound_arguments(module, example_inputs)
            input_names = input_names or _tensor_names(arguments)
            state.require_no_state(module, example_inputs)
            state.require_no_state_in_containers(module, example_inputs, list(arguments))
            dac_layers = {path for path, child in module.named_modules() if isinstance(child, FrequencyNorm)}
            if dac_layers:
                module = in_form(module, "closed") if closed else method.prepare(module)
            program, checks = capture.trace_model(module, example_inputs, dynamic_batch=dynamic_batch)
        batched = capture.batched_inputs(program)
        input_names = input_names or list(capture.input_examples(program))
        functional = decomposed(program)
        state.require_no_state_in_inputs(functional, input_names)
        if module is None and functional.graph_signature.buffers_to_mutate:
            state.require_no_state(ProgramModule(program), examples, prefix="program.")
        batches = _batch_range(module, program, example_inputs, batched) if any(batched) else BatchRange()
        real_program = RealProgram(functional, method, dac_layers, careful)
        label = _label(lowering, real_program, bool(dac_layers), was_traced=program is model)

        count = len(real_program.schedule.outputs)
        if not count:
            raise DgdeployError("The model returns no tensor", "Return a tensor, or a tuple, list or dict of them.")
        output_names = output_names or (["output"] if count == 1 else [f"output_{index}" for index in range(count)])
        output_names = [f"{name}_out" if name in input_names else name for name in output_names]
        rewritten = capture.trace(real_program, examples, batched, batches.nearest(capture.TRACING_BATCH))
        if capture.batched_inputs(rewritten) != batched:
            raise DgdeployError(
                "PyTorch fixed the size of the batch while it decomposed the model",
                "Trace the program with another batch size, such as 11, or export a fixed batch.",
            )
        graph = to_graph(rewritten, input_names, output_names)
        method.finish(graph)

    log.info(_DESCRIPTIONS.get(label, f"Lowered the transforms with {label}"))
    if not any(batched):
        log.info("The batch is fixed, as it was when the model was traced: the export takes only these input shapes")
    if batches != BatchRange():
        log.info(f"The export takes batches of {batches}: at other sizes the model may take a path that was not traced")
    on_cpu = [node.op_type + node.meta[ANNOTATION].place for node in nodes_without_cuda(graph.graph)]
    for operator in dict.fromkeys(on_cpu):
        log.warning(
            f"ONNX Runtime has no CUDA kernel for the operator {operator}. To run the export there on a GPU, write "
            "that step with other operators or in floating point"
        )
    checks += _traced_checks(program)
    inputs, outputs = _specs(graph.graph.inputs), _specs(graph.graph.outputs)
    return Translation(graph, label, inputs, outputs, batches.least, batches.greatest, checks)


def as_real(tensor: Tensor) -> Tensor:
    """A tensor as it crosses an export's boundary: a complex one gains a last axis of 2."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.resolve_neg()


_DESCRIPTIONS = {
    "none": "The model has no transform to lower",
    "closed-form": "Exported DAC's layers in their closed form, which needs no transform",
    "closed-form+matmul": "Exported DAC's layers in their closed form, and lowered the other transforms with matmul",
}


def _batch_range(
    module: nn.Module | None, program: ExportedProgram, arguments: tuple[Any, ...], batched: list[bool]
) -> BatchRange:
    size = capture.example_batch(arguments, batched)
    conditions = stored_conditions(program) if module is None else traced_conditions(program)
    batches = batch_range(conditions, size)
    # Tracing assumes a batch of more than one without recording it, so that size is tried.
    if batches and batches.least == 1 and module is not None:
        trials = (capture.with_batch(varied(arguments, 0), batched, rows) for rows in (1, 2))
        agrees = (_agree(module, program, trial) for trial in trials)
        if not next(agrees) and next(agrees):
            batches = replace(batches, least=2) if size > 1 else None
            conditions.append("batch != 1")
    if batches is None or batches.least == batches.greatest:
        raise DgdeployError(
            f"What the model does depends on the size of its batch: its trace holds only where "
            f"{' and '.join(conditions)}, and that leaves no range of sizes around the examples' {size}",
            "Export a fixed batch (dynamic_batch=False), or make the model treat these sizes alike.",
        )
    return batches


def _agree(module: nn.Module, program: ExportedProgram, arguments: tuple[Any, ...]) -> bool:
    try:
        runs = copy.deepcopy(module), program.module(check_guards=False)
        return same_outputs(*(outputs_of(run, copy.deepcopy(arguments)) for run in runs))
    except Exception:  # the model's own code runs here
        return False


def _traced_checks(program: ExportedProgram) -> list[str]:
    """Calls of `torch._assert_async` and `torch._check`. Tracing adds its own, on the lines of other calls."""
    checks = [node for node in program.graph.nodes if operator_name(node) in ("_assert_async", "_assert_scalar")]
    lines = dict.fromkeys(source_line(node.meta.get("stack_trace") or "") for node in checks)
    return [line for line in lines if re.search(r"`.*(assert|_check)", line)]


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


def _bound_arguments(module: nn.Module, arguments: tuple[Any, ...]) -> dict[str, Any]:
    try:
        return inspect.signature(module.forward).bind(*arguments).arguments
    except TypeError as error:
        cause = f"The examples do not fit the model's `forward` ({error})"
        raise DgdeployError(cause, "Pass one example for each of its arguments, in a tuple.") from error


def _tensor_names(arguments: dict[str, Any]) -> list[str] | None:
    """The names in `forward`, as they are spelt there. None where they do not map to tensors one to one."""
    names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
    return names if len(names) == len(capture.tensors_in(arguments)) else None


def _specs(values: Iterable[Any]) -> list[TensorSpec]:
    return [
        TensorSpec(
            name=value.name,
            dtype=value.dtype.numpy().name,
            shape=tuple(size if isinstance(size, int) else None for size in value.shape),
        )
        for value in values
    ]
