"""Refusing a model that carries state from one call to the next, since its graph would freeze that state.

A cache, a scratch buffer or a record that no output reads is not state, and only running the model tells them apart.
"""

import copy
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.export.capture import input_examples, tensors_in
from dgdeploy.export.copies import Slot, slots_of
from dgdeploy.export.rewriting.constants import ancestors
from dgdeploy.export.trials import outputs_of, same_outputs, varied

NUMBERS = np.ndarray | np.number | int | float | complex
FAR_ON = 1_000_003  # added to a count, to pass any warm-up and land elsewhere in any cycle


def require_no_state(module: nn.Module, arguments: tuple[Any, ...], prefix: str = "") -> None:
    """Leaves `module` as it was. `prefix` is the path of the user's model in a wrapper."""
    names: list[str] = []
    with suppress(Exception):  # tracing meets the same error, and reports it
        names = [name.removeprefix(prefix) for name in _state_in_module(module, arguments)]
    if names:
        raise DgdeployError(
            f"The model keeps state between calls in {listing(map(repr, names), most=4)}, which an export would freeze",
            "Take the state as an argument of `forward`, and return its new value.",
        )


def require_no_state_in_containers(module: nn.Module, arguments: tuple[Any, ...], names: Sequence[str]) -> None:
    """Such as `cache.append(frame)`, in a list or dict that comes after the model's main input."""
    if not any(isinstance(argument, list | tuple | dict | deque) for argument in arguments[1:]):
        return
    given = varied(arguments, 0)
    before, returned = list(map(tensors_in, given)), []
    with suppress(Exception), torch.no_grad():  # tracing meets the same error, and reports it
        returned = tensors_in(copy.deepcopy(module)(*given))
    for name, argument, held in list(zip(names, given, before, strict=False))[1:]:
        if set(map(id, tensors_in(argument))) - set(map(id, held + returned)):
            raise _lost_write(name)


def require_no_state_in_inputs(program: ExportedProgram, names: Sequence[str]) -> None:
    """`program` has had its writes made into outputs.

    The first input may serve as working space, as it does for an in-place ReLU. Any other write must be returned.
    """
    nodes = {node.name: node for node in program.graph.nodes}
    specs, inputs = program.graph_signature.output_specs, list(input_examples(program))
    returned = [
        nodes[spec.arg.name] for spec in specs if spec.kind == OutputKind.USER_OUTPUT and spec.arg.name in nodes
    ]
    for spec in specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION and (written := nodes[spec.arg.name]) not in returned:
            sources = {node.name for node in ancestors(program.graph, [written])}.intersection(inputs)
            is_read = written in ancestors(program.graph, returned)
            if not (is_read and sources == {spec.target} == {inputs[0]}):
                raise _lost_write(names[inputs.index(str(spec.target))])


def _lost_write(name: str) -> DgdeployError:
    return DgdeployError(
        f"The model writes to its argument {name!r}, and an export cannot pass that state back to the caller",
        "Return the new value as an output. If the caller does not need it, work on a clone.",
    )


def _state_in_module(module: nn.Module, arguments: tuple[Any, ...]) -> list[str]:
    used = copy.deepcopy(module)
    outputs_of(used, varied(arguments, 1))
    if not (changed := _differences(used, module)):
        return []
    fresh = copy.deepcopy(module)
    expected, actual = (outputs_of(model, varied(arguments, 2)) for model in (fresh, used))
    remembered = _differences(used, fresh)  # both have just had the same input, so these come of the call before
    if not same_outputs(expected, actual):
        return [slot.name for slot in remembered or changed]
    # A delay line or a count shows only after many calls, so see whether any output reads what is remembered.
    queues = {id(slot.holder) for slot in remembered if isinstance(slot.holder, list | deque)}
    for slot in [*remembered, *(slot for slot in slots_of(used) if id(slot.holder) in queues)]:
        _spoil(slot)
    with suppress(Exception):
        if same_outputs(expected, outputs_of(used, varied(arguments, 2))):
            return []
    return [slot.name for slot in remembered]


def _differences(module: nn.Module, other: nn.Module) -> list[Slot]:
    theirs = {slot.name: slot.value for slot in slots_of(other)}
    return [slot for slot in slots_of(module) if not _is_same(slot.value, theirs.get(slot.name))]


def _is_same(value: Any, other: Any) -> bool:
    if isinstance(value, Tensor) and value.layout == torch.strided:
        alike = isinstance(other, Tensor) and value.dtype == other.dtype
        return alike and (torch.equal(value, other) or torch.equal(value.nan_to_num(), other.nan_to_num()))
    if isinstance(value, NUMBERS | str):
        return np.array_equal(np.nan_to_num(value), np.nan_to_num(other))
    return True


def _spoil(slot: Slot) -> None:
    if isinstance(slot.value, Tensor):
        slot.value.data = slot.value.data + FAR_ON
    elif isinstance(slot.value, NUMBERS) and not isinstance(slot.holder, tuple):
        slot.holder[slot.key] = slot.value + FAR_ON
