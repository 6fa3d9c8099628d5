"""Refusing a model that carries state from one call to the next, since its graph would freeze that state.

A cache, a scratch buffer or a record that no output reads is not state, and only running the model tells them apart.
"""

import copy
import inspect
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from dgdeploy.errors import DgdeployError, listing
from dgdeploy.export.capture import input_examples, tensors_in
from dgdeploy.export.copies import Slot, slots_of
from dgdeploy.export.origins import is_model_code
from dgdeploy.export.rewriting.constants import ancestors
from dgdeploy.export.trials import outputs_of, same_outputs, varied

NUMBERS = np.ndarray | np.number | int | float | complex
GAINS = (2.0**32, -(2.0**32), 0.0, 1.0)  # of the trial inputs: the extremes move a held peak or minimum
MANY_CALLS, PATIENCE = 300, 2.0  # the most calls that are made in a row, and the most seconds that they take
ROUND_COUNT = 2**10 * 3**2 * 5**4 * 7  # past any warm-up, and the end of every cycle of a round length
RUN_UP = 3  # the calls by which a count starts short of that


def require_no_state(module: nn.Module, arguments: tuple[Any, ...], prefix: str = "") -> None:
    """Leaves `module` as it was. `prefix` is the path of the user's model in a wrapper."""
    names: list[str] = []
    with suppress(Exception):  # tracing meets the same error, and reports it
        names = [
            re.sub(r"\[\d+\]$", "", slot.name.removeprefix(prefix)) for slot in _state_in_module(module, arguments)
        ]
    if names:
        raise DgdeployError(
            f"The model keeps state between calls in {listing(map(repr, dict.fromkeys(names)), most=4)}, "
            "which an export would freeze",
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


def _state_in_module(module: nn.Module, arguments: tuple[Any, ...]) -> list[Slot]:
    used, fresh = copy.deepcopy(module), copy.deepcopy(module)
    expected = outputs_of(fresh, varied(arguments, 2))
    held = {slot.name: slot.value for slot in _globals_of(module)}  # any cache is full by now

    def agrees() -> bool:
        return same_outputs(expected, outputs_of(used, varied(arguments, 2)))

    for gain in GAINS:
        with suppress(Exception):  # the model may refuse such an input
            outputs_of(used, varied(arguments, 1, gain))
    changed = _differences(used, module)
    shared = [slot for slot in _globals_of(module) if slot.value is not held.get(slot.name)]
    if not (changed or shared):
        return []
    agreed = agrees()
    remembered = _differences(used, fresh)  # both have just had the same input, so these come of the calls before
    if not agreed:
        return remembered + shared or changed
    # A delay line or a count shows only after many calls. Make as many as are cheap, and then skip far ahead.
    counts = [slot for slot in shared if isinstance(held.get(slot.name), int | float)]
    deadline = time.process_time() + PATIENCE
    with suppress(Exception), ExitStack() as stack:
        for slot in counts:  # copies of the model share its globals, so these are put back
            stack.callback(slot.holder.__setitem__, slot.key, held[slot.name])
        if (remembered or shared) and all(agrees() for _ in range(MANY_CALLS) if time.process_time() < deadline):
            _skip_ahead(used, _differences(used, fresh), counts)
            if all(agrees() for _ in range(2 * RUN_UP)):
                return []
    return remembered + shared


def _globals_of(module: nn.Module) -> list[Slot]:
    """The numbers and containers that the model's functions name, and those of the functions that they name."""
    owners = {owner for child in module.modules() for owner in (child, *type(child).__mro__)}
    values = [value for owner in owners for value in vars(owner).values()]
    seen: set[FunctionType] = set()
    slots: dict[tuple[int, Any], Slot] = {}
    while values:
        value = values.pop()
        function = inspect.unwrap(value) if inspect.isroutine(value) else None
        if isinstance(function, FunctionType) and function not in seen and is_model_code(function.__code__.co_filename):
            seen.add(function)
            for name in function.__globals__.keys() & function.__code__.co_names:
                values.append((slot := Slot(name, function.__globals__, name)).value)
                members = slots_of(slot.value, name) if isinstance(slot.value, list | deque | dict) else [slot]
                slots |= {(id(member.holder), member.key): member for member in members}
    return list(slots.values())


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


def _skip_ahead(used: nn.Module, remembered: list[Slot], counts: list[Slot]) -> None:
    """Spoil what `used` remembers, move the counts on, and fill the queues."""
    queues = {id(slot.holder): slot.holder for slot in remembered if isinstance(slot.holder, list | deque)}
    queued = [slot for slot in slots_of(used) if id(slot.holder) in queues]
    for slot in [*remembered, *queued, *counts]:
        if isinstance(slot.value, Tensor):
            slot.value.data = _far_on(slot.value.data, not (slot.value.is_floating_point() or slot.value.is_complex()))
        elif isinstance(slot.value, NUMBERS) and not isinstance(slot.holder, tuple):
            slot.holder[slot.key] = _far_on(slot.value, isinstance(slot.value, int | np.integer))
    for queue in queues.values():
        if isinstance(queue, deque) and queue.maxlen:
            queue.extend([queue[-1]] * (queue.maxlen - len(queue)))


def _far_on(value: Any, is_count: bool) -> Any:
    return value * 0 + ROUND_COUNT - RUN_UP if is_count else value + ROUND_COUNT
