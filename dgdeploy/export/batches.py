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
    conditions = []
    for guard in _batches(program)[0].node.shape_env.guards:
        condition = re.sub(r"\bs\d+\b", "batch", SymExprPrinter().doprint(guard.expr))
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
