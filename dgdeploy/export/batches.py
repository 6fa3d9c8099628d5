"""The batch sizes at which a traced graph does what the model does.

Tracing takes one side of each test on the batch size, and records the test as a guard.
"""

import math
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import SymExprPrinter
from torch.overrides import TorchFunctionMode

from dgdeploy.export.origins import is_model_code
from dgdeploy.export.tracing_aids import is_dynamic

_SIZE = re.compile(r"L(\[[^\]]*\]|\.\w+)+?\.size\(\)\[0\]")
_LAYOUT_CODE = ("_meta_registrations", "_prims_common")
_SIZES_TRIED = (*range(1, 2**12), *(2**power for power in range(12, 31)))


@dataclass(frozen=True)
class BatchRange:
    least: int = 1
    greatest: int | None = None

    def nearest(self, size: int) -> int:
        return min(max(size, self.least), self.greatest or sys.maxsize)

    def __str__(self) -> str:
        return f"{self.least} to {self.greatest}" if self.greatest else f"{self.least} or more"


def batch_range(conditions: Sequence[str], around: int) -> BatchRange | None:
    """The unbroken run of sizes that holds `around`. None if the conditions fail at that size."""
    holds = _all_of(conditions)
    if not holds(around):
        return None
    least = next((size + 1 for size in range(around, 0, -1) if not holds(size)), 1)
    named = {int(number) for condition in conditions for number in re.findall(r"\d+", condition)}
    last = around
    for size in sorted(size for size in {*_SIZES_TRIED, *named} if around < size <= _SIZES_TRIED[-1]):
        if not holds(size):
            return BatchRange(least, last + bisect_left(range(last + 1, size), True, key=lambda n: not holds(n)))
        last = size
    return BatchRange(least)


def traced_conditions(program: ExportedProgram) -> list[str]:
    """Python expressions in `batch`, for a program that was traced in this process."""
    conditions, shapes = [], _batches(program)[0].node.shape_env
    for guard in shapes.guards:
        if not (expression := shapes.replace(guard.expr)).free_symbols:  # as of an int argument, which is a constant
            continue
        condition = re.sub(r"\bs\d+\b", "batch", SymExprPrinter().doprint(expression))
        file = getattr(guard.sloc.framework_loc, "filename", "")
        # PyTorch also compares sizes to lay out memory, which changes no value.
        if is_model_code(file) or not ("!=" in condition or any(part in file for part in _LAYOUT_CODE)):
            conditions.append(condition)
    return list(dict.fromkeys(conditions))


def stored_conditions(program: ExportedProgram) -> list[str]:
    """The same for a user's program. It does not say where a guard came from, and PyTorch enforces them all."""
    guards = [_SIZE.sub("batch", guard) for guard in program._guards_code]  # saving keeps them in this form alone
    conditions = [guard for guard in guards if "L[" not in guard]
    symbols = set(map(str, _batches(program)))
    for symbol, bounds in program.range_constraints.items():
        if str(symbol) in symbols and bounds.lower > 2:  # tracing assumes at least 2 of every model
            conditions.append(f"batch >= {bounds.lower}")
        if str(symbol) in symbols and bounds.upper < sys.maxsize:
            conditions.append(f"batch <= {bounds.upper}")
    return list(dict.fromkeys(conditions))


class LongSlices(TorchFunctionMode):
    """Traces `x[:8]` as `x[:min(8, len(x))]` where the examples have fewer rows. PyTorch would assume so for good."""

    def __init__(self, example_rows: int) -> None:
        super().__init__()
        self._rows = max(example_rows, 2)  # tracing assumes as many

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("__getitem__", "__setitem__"):
            x, index = args[0], list(args[1]) if isinstance(args[1], tuple) else [args[1]]
            if all(item is None or item is ... or type(item) in (int, slice) for item in index):
                axis, places = 0, [place for place, item in enumerate(index) if item is not None]
                for place in places:
                    if isinstance(index[place], slice) and axis < x.ndim and is_dynamic(x.shape[axis]):
                        index[place] = self._within(index[place], x.shape[axis])
                    axis += x.ndim - len(places) + 1 if index[place] is ... else 1
                args = (x, tuple(index), *args[2:])
        return func(*args, **(kwargs or {}))

    def _within(self, rows: slice, size: Any) -> slice:
        if isinstance(rows.stop, int) and rows.stop > self._rows:
            return slice(rows.start, torch.sym_min(rows.stop, size), rows.step)
        if isinstance(rows.start, int) and -rows.start > self._rows:
            return slice(size - torch.sym_min(-rows.start, size), rows.stop, rows.step)
        return rows


def _batches(program: ExportedProgram) -> list[Any]:
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    return [x.shape[0] for x in inputs if isinstance(x, Tensor) and x.ndim and is_dynamic(x.shape[0])]


def _all_of(conditions: Sequence[str]) -> Callable[[int], bool]:
    """The text is PyTorch's own, which it also runs as code."""
    test = eval(f"lambda batch: all([{', '.join(conditions)}])", {"math": math, "torch": torch, "inf": math.inf})

    def holds(size: int) -> bool:
        try:
            return bool(test(size))
        except ZeroDivisionError:
            return False

    return holds
