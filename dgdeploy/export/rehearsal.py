"""Running a model for real before it is traced, to learn the values that tracing cannot see.

Published code reads its own constants (`int(self.radius)`, `self.window.numpy()`, `x[:, self.mask]`) and checks its
data (`assert not x.isnan().any()`). Tracing has no values, so it is given those of the rehearsal: only where they do
not depend on an input, or where they decide nothing but whether to complain. The run also fills caches outside the
model, such as a module-level dict of windows, which would otherwise keep the tracer's stand-ins.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from dgdeploy.export.origins import calling_line, quoted_line

READS = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "__array__", "__bool__", "__float__", "__index__", "__int__"}
)
INDEXING = frozenset({"__getitem__", "__setitem__"})
COMPLAINTS = frozenset({"print", "warn", "warning", "error", "info", "debug"})

Site = tuple[str, int, str]  # a file, a line and a function
# What each site gave, in order. None stands for a value that tracing must not be told.
Readings = dict[Site, list[Any]]


class Rehearsal(NamedTuple):
    readings: Readings
    checks: list[str]  # the line of each check on the data
    scalars: Readings  # each tensor of one value that was computed from no input


def rehearse(run: Callable[[], Any], inputs: Iterable[Tensor], varying: Collection[Site] = ()) -> Rehearsal:
    """What is computed at the `varying` sites counts as an input."""
    dependence = _Dependence(inputs)
    recorder = _Recorder(dependence, varying)
    with suppress(Exception), torch.no_grad(), dependence, recorder:  # tracing meets the same error, and reports it
        run()
    known = {site: values for site, values in recorder.readings.items() if any(value is not None for value in values)}
    return Rehearsal(known, list(dict.fromkeys(recorder.checks)), recorder.scalars)


def differing(first: Readings, second: Readings) -> set[Site]:
    """The places at which two rehearsals differ."""

    def same(values: list[Any], others: list[Any]) -> bool:
        return len(values) == len(others) and all(map(np.array_equal, values, others))

    return {site for site, values in first.items() if not same(values, second.get(site, values))}


class Replay(TorchFunctionMode):
    """While it is active, each read of a value gives what it gave in the rehearsal."""

    def __init__(self, readings: Readings) -> None:
        super().__init__()
        self._remaining = {site: iter(values) for site, values in readings.items()}
        self.files_calling_len = {file for file, _, name in readings if name == "__len__"}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in READS and (value := self._next(name)) is not None:
            return value
        if name in INDEXING and any(map(_is_mask, _later_indices(args[1]))):
            index = [args[1][0]]
            for item in _later_indices(args[1]):  # a mask's positions give the result a static shape
                mask = self._next(name) if _is_mask(item) else None
                index += [item] if mask is None else [torch.from_numpy(axis.copy()) for axis in mask.nonzero()]
            args = (args[0], tuple(index), *args[2:])
        return func(*args, **(kwargs or {}))

    def _next(self, name: str) -> Any:
        return next(self._remaining.get((*calling_line(), name), iter(())), None)


class _Dependence(TorchDispatchMode):
    """Follows which memory holds something that came from an input, or from a random generator."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self._storages = WeakIdKeyDictionary()
        self.add(list(inputs))

    def add(self, values: Any) -> None:
        self._storages.update(dict.fromkeys(_storages(values), True))

    def holds(self, values: Any) -> bool:
        return any(storage in self._storages for storage in _storages(values))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.holds((args, kwargs)) or torch.Tag.nondeterministic_seeded in func.tags:
            self.add(result)
        return result


class _Recorder(TorchFunctionMode):
    def __init__(self, dependence: _Dependence, varying: Collection[Site]) -> None:
        super().__init__()
        self.readings: Readings = defaultdict(list)
        self.checks: list[str] = []
        self.scalars: Readings = defaultdict(list)
        self._dependence, self._varying = dependence, varying
        self._escaped = False  # an input's value has become a Python number, which cannot be followed

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name not in ("to", "type_as") and self._dependence.holds((args, kwargs)):
            self._dependence.add(result)  # no operator links `torch.tensor([x.max()])` to `x`
        elif _is_new_scalar(result, args) and not self._dependence.holds(result):
            self.scalars[site := (*calling_line(), name)].append(result.item())
            if site in self._varying:
                self._dependence.add(result)
        if name in READS:
            file, line = calling_line()
            known = self._is_constant(args)
            if not known and line in _checking_lines(file):
                known = True
                self.checks.append(quoted_line(file, line, linecache.getline(file, line)))
            self._escaped |= not known
            # The tracer's own `tolist` calls `item` on each element.
            values = pytree.tree_leaves(result) if name == "tolist" else [copy(result)]
            self.readings[file, line, name.replace("tolist", "item")] += values if known else [None] * len(values)
        elif name == "__len__":
            self.readings[(*calling_line(), name)] = [True]
        elif name in INDEXING:
            for mask in filter(_is_mask, _later_indices(args[1])):
                self.readings[(*calling_line(), name)].append(mask.numpy().copy() if self._is_constant(mask) else None)
        return result

    def _is_constant(self, values: Any) -> bool:
        return not self._escaped and not self._dependence.holds(values)


def _storages(values: Any) -> list[Any]:
    tensors = [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, Tensor)]
    return [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]


def _is_new_scalar(result: Any, args: Any) -> bool:
    return isinstance(result, Tensor) and result.numel() == 1 and all(result is not argument for argument in args)


def _later_indices(index: Any) -> tuple[Any, ...]:
    """All but the first, which may span the batch."""
    return index[1:] if isinstance(index, tuple) else ()


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool and index.ndim > 0


@lru_cache(maxsize=32)
def _checking_lines(file: str) -> frozenset[int]:
    """The lines of each `assert`, and of each `if` that does nothing but raise, print or log."""
    lines: set[int] = set()
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, ast.Assert) or (
                isinstance(node, ast.If) and not node.orelse and all(map(_complains, node.body))
            ):
                lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return frozenset(lines)


def _complains(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).rpartition(".")[2] in COMPLAINTS
    return isinstance(statement, ast.Raise)
