"""Library functions that get in the way of tracing, and what stands in for them meanwhile."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import dropwhile
from traceback import StackSummary
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar
from unittest import mock

import torch
from torch import Tensor, _meta_registrations
from torch.fx.proxy import TracerBase
from torch.overrides import TorchFunctionMode

from dgdeploy.export.origins import is_model_code
from dgdeploy.export.rewriting.short_time import istft

PLANNING_BATCH = 2


def is_dynamic(size: int | torch.SymInt) -> bool:
    """A size that tracing found to be fixed can still be a SymInt, which then prints as its value."""
    return not str(size).isdigit()


@contextmanager
def traceable_libraries(calling_len: Collection[str]) -> Iterator[None]:
    """`calling_len` lists the source files that take the `len` of a tensor."""
    with ExitStack() as stack:
        planner: Any
        if planner := sys.modules.get("opt_einsum.contract"):
            stack.enter_context(mock.patch.object(planner, "contract_path", _blind_to_the_batch(planner.contract_path)))
        # torch.einsum has a planner of its own for three operands or more. Without it, it goes from left to right.
        stack.enter_context(torch.backends.opt_einsum.flags(enabled=False))
        stack.enter_context(mock.patch.object(TracerBase, "_filter_traceback_frames", _model_frames, create=True))
        for source in list(sys.modules.values()) if calling_len else ():
            if isinstance(source, ModuleType) and vars(source).get("__file__") in calling_len:
                stack.enter_context(mock.patch.object(source, "len", vars(source).get("len", _length), create=True))
        with _StandIns():
            yield


@contextmanager
def transforms_on_axes_in_any_order() -> Iterator[None]:
    """PyTorch 2.11 works out impossible strides for a traced transform whose axes do not ascend."""
    if torch.__version__ >= "2.12":
        yield
        return
    original = _meta_registrations._exec_fft

    def ascending(out: Tensor, signal: Tensor, sizes: Any, dims: Any, **options: Any) -> Tensor:
        return original(out, signal, sizes, sorted(dims), **options)

    with mock.patch.object(_meta_registrations, "_exec_fft", ascending):
        yield


def _length(value: Any) -> Any:
    """Python's own `len` must return an int, and so fixes the batch."""
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


def _model_frames(_: TracerBase, stack: StackSummary) -> StackSummary:
    """PyTorch keeps only frames named `forward`, which loses the line of an operator in a helper function."""
    running = dropwhile(lambda frame: frame.name != "forward", stack)
    return StackSummary.from_list([frame for frame in running if is_model_code(frame.filename)])


def _blind_to_the_batch(plan: Callable[..., Any]) -> Callable[..., Any]:
    """opt_einsum, which neuraloperator uses, reads every size to order a contraction, and that fixes the batch.

    Any order gives the same result, so it may as well plan for a batch that is made up.
    """

    def planned(equation: Any, *operands: Any, **options: Any) -> Any:
        if not isinstance(equation, str) or not options.get("einsum_call"):
            return plan(equation, *operands, **options)
        shapes = [tuple(PLANNING_BATCH if is_dynamic(size) else int(size) for size in x.shape) for x in operands]
        _, steps = plan(equation, *(SimpleNamespace(shape=shape) for shape in shapes), **options)
        return list(operands), steps

    return planned


def _take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return x.flatten().gather(0, indices.flatten())
    sides = slice(dim % x.ndim), slice(dim % x.ndim + 1, None)
    before, after = (torch.broadcast_shapes(x.shape[side], indices.shape[side]) for side in sides)
    return x.expand(*before, -1, *after).gather(dim, indices.expand(*before, -1, *after))


class _StandIns(TorchFunctionMode):
    """PyTorch's tracing form of `istft` refuses an odd `n_fft`, and that of `take_along_dim` fixes the batch."""

    FUNCTIONS: ClassVar[dict[str, Callable[..., Tensor]]] = {"istft": istft, "take_along_dim": _take_along_dim}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if stand_in := self.FUNCTIONS.get(getattr(func, "__name__", "")):
            options = dict(kwargs or {})
            return stand_in(*args or [options.pop("input")], **options)
        return func(*args, **(kwargs or {}))
