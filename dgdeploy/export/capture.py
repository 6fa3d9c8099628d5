"""Tracing a model with a dynamic batch, without touching the caller's copy of it."""

import copy
import io
import logging
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.export.batches import LongSlices, batch_range, traced_conditions
from dgdeploy.export.origins import source_line
from dgdeploy.export.rehearsal import Readings, Rehearsal, Replay, Site, differing, rehearse
from dgdeploy.export.tracing_aids import is_dynamic, traceable_libraries

# PyTorch fixes a size that it finds equal to some other size or stride, so the one that it sees is unusual.
TRACING_BATCH = 11


def tensors_in(arguments: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, Tensor)]


def with_tensors(arguments: Any, tensors: Sequence[Tensor]) -> Any:
    """The same nest of arguments, with its tensors replaced in order."""
    remaining = iter(tensors)
    return pytree.tree_map_only(Tensor, lambda _: next(remaining), arguments)


def input_examples(program: ExportedProgram) -> dict[str, Tensor]:
    """The traced stand-in for each tensor input, by name."""
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    return {argument.name: traced[argument.name] for argument in inputs if isinstance(argument, TensorArgument)}


def batched_inputs(program: ExportedProgram) -> list[bool]:
    """Which tensor inputs have a dynamic batch. Any other dynamic axis is refused."""
    examples = input_examples(program)
    for name, example in examples.items():
        for axis, size in enumerate(example.shape):
            if axis and is_dynamic(size):
                raise DgdeployError(
                    f"Axis {axis} of the input {name!r} is dynamic, and only the batch may be: a transform's matrices "
                    "and an engine's other axes are static",
                    "Export the program with only its first axis dynamic, once for each size.",
                )
    return [example.ndim > 0 and is_dynamic(example.shape[0]) for example in examples.values()]


def example_batch(arguments: Any, batched: Sequence[bool]) -> int:
    return len(tensors_in(arguments)[batched.index(True)])


def with_batch(arguments: Any, batched: Sequence[bool], size: int) -> Any:
    """The same arguments as new tensors on the CPU, with the rows of the batch repeated or cut to `size`."""
    tensors = []
    for tensor, has_batch in zip(tensors_in(arguments), batched, strict=True):
        tensor = tensor.detach().cpu()
        if has_batch:
            tensor = tensor[torch.arange(size) % len(tensor)]
        tensors.append(tensor.clone(memory_format=torch.contiguous_format))
    return with_tensors(arguments, tensors)


def trace(
    module: nn.Module,
    arguments: tuple[Any, ...],
    batched: Sequence[bool],
    batch: int = TRACING_BATCH,
    readings: Readings | None = None,
) -> ExportedProgram:
    """An input that is marked as batched stays dynamic if the model lets it."""
    shapes, replay = ShapesCollection(), Replay(readings or {})
    slices = LongSlices(example_batch(arguments, batched) if any(batched) else 0)
    arguments = with_batch(arguments, batched, max(batch, 2))  # tracing takes a size of 1 to be fixed
    for tensor in compress(tensors_in(arguments), batched):
        shapes[tensor] = {0: Dim.AUTO}
    try:
        with torch.no_grad(), traceable_libraries(replay.files_calling_len), slices, replay:
            return torch.export.export(module, arguments, dynamic_shapes=shapes, strict=False)
    except DgdeployError:
        raise
    except Exception as error:  # the model's own code runs here
        line = source_line("".join(traceback.format_tb(error.__traceback__)))
        raise DgdeployError(
            f"torch.export cannot trace the model{f' at {line}' if line else ''} ({first_line(error)[:200]})",
            "Check that it runs on the examples, and that it does not branch on the values in a tensor.",
        ) from error


def trace_model(
    module: nn.Module, arguments: tuple[Any, ...], *, dynamic_batch: bool
) -> tuple[ExportedProgram, list[str]]:
    """The program, and the lines of the model's own checks that it leaves out.

    The batch is the first axis of the first tensor, and of every other whose first axis has the same size.
    """
    tensors = tensors_in(arguments)
    size = next((len(tensor) for tensor in tensors if tensor.ndim), 1)
    wanted = [dynamic_batch and tensor.ndim > 0 and len(tensor) == size for tensor in tensors]
    readings, checks, scalars = _rehearsed(module, with_batch(arguments, wanted, size))
    if not any(wanted):
        return trace(module, arguments, wanted, readings=readings), checks
    if readings:  # what changes with the size of the batch is no constant
        doubled = _rehearsed(module, with_batch(arguments, wanted, 2 * size))
        # A test of such a value can agree at these two sizes, and fail at a third.
        if varying := differing(scalars, doubled.scalars):
            readings, checks, _ = _rehearsed(module, with_batch(arguments, wanted, size), varying)
        readings = {site: readings[site] for site in readings.keys() - differing(readings, doubled.readings)}

    def traced(batched: list[bool]) -> ExportedProgram:
        with suppress(DgdeployError):
            program = trace(module, arguments, batched, readings=readings)
            if batched_inputs(program) == batched and batch_range(traced_conditions(program), size):
                return program
        # Some first axis only looked like the batch, or the examples take another path than that batch did.
        return trace(module, arguments, batched, size, readings)

    program = traced(wanted)
    found = batched_inputs(program)
    if not found[wanted.index(True)]:
        raise DgdeployError(
            f"The model fixes the size of its batch{_where_fixed(program)}, or transforms that axis, and a "
            "transform's length is static",
            "Keep the batch on the first axis and read it as x.shape[0], not as an int, or pass dynamic_batch=False.",
        )
    return program if found == wanted else traced(found), checks


def _rehearsed(module: nn.Module, arguments: tuple[Any, ...], varying: Collection[Site] = ()) -> Rehearsal:
    """A copy runs, so that what a model caches on itself does not depend on the rehearsal's batch."""
    return rehearse(partial(copy.deepcopy(module), *arguments), tensors_in(arguments), varying)


def _where_fixed(program: ExportedProgram) -> str:
    """A phrase for the line at which tracing first replaced a dynamic size with a number."""
    shapes = getattr(getattr(next(iter(input_examples(program).values())), "fake_mode", None), "shape_env", None)
    fixed = [symbol for symbol, size in getattr(shapes, "replacements", {}).items() if size.is_number]
    frames = [getattr(shapes, "replacements_slocs")[symbol].framework_loc for symbol in fixed]  # noqa: B009
    line = source_line("".join(traceback.format_list([f for f in frames if isinstance(f, traceback.FrameSummary)][:1])))
    return f" at {line}" if line else ""


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the tracer and the exporter, which log and print whole graphs about errors that they then raise."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
