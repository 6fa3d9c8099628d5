"""A copy of the caller's model that runs on the CPU, whichever device the model was written for."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from functools import wraps
from types import MethodType, ModuleType
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from dgdeploy.errors import DgdeployError, first_line

# Calls such as `torch.cuda.FloatTensor(64)` reach no function mode.
CPU_TYPES = {name: getattr(torch, name) for name in dir(torch.cuda) if name.endswith("Tensor") and hasattr(torch, name)}


class Slot(NamedTuple):
    """A place in which a model keeps something: `holder[key]`."""

    name: str
    holder: Any
    key: Any

    @property
    def value(self) -> Any:
        return self.holder[self.key]


def inference_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU, in evaluation mode."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    # `cpu` misses plain attributes, and deepcopy refuses a tensor in an autograd graph, such as weight_norm's.
    tensors = [slot.value for slot in slots_of(module) if isinstance(slot.value, Tensor)]
    unusual = [x for x in tensors if not x.is_leaf or (x.is_cuda and not isinstance(x, nn.Parameter))]
    try:
        copied = copy.deepcopy(module, {id(x): x.detach().to("cpu", copy=True) for x in unusual}).cpu().eval()
    except Exception as error:  # whatever the copying of some attribute raises
        raise DgdeployError(
            f"The model cannot be copied ({first_line(error)})",
            "Remove the attribute that cannot, or export a .pt2 program of the model.",
        ) from error
    for child in copied.modules():
        vars(child).update(dict.fromkeys(("cuda", "cpu", "to"), MethodType(_stay_on_cpu, child)))
        if isinstance(child, nn.DataParallel):
            child.device_ids = []  # it then calls its module directly
    if isinstance(copied.forward, MethodType):
        copied.forward = MethodType(_without_cuda(copied.forward.__func__), copied.forward.__self__)
    return copied


def slots_of(owner: Any, name: str = "", seen: set[int] | None = None) -> Iterator[Slot]:
    """Every value that a model holds, through its modules, containers and helper objects."""
    seen = set() if seen is None else seen
    seen.add(id(owner))
    if isinstance(owner, list | tuple | deque):
        slots = [Slot(f"{name}[{index}]", owner, index) for index in range(len(owner))]
    elif isinstance(owner, dict):
        slots = [Slot(f"{name}[{key!r}]", owner, key) for key in owner]
    else:
        members = ("_parameters", "_buffers", "_modules") if isinstance(owner, nn.Module) else ()
        holders = [vars(owner), *(vars(owner)[member] for member in members)]
        slots = [Slot(f"{name}.{key}".lstrip("."), holder, key) for holder in holders for key, _ in holder.items()]
        slots = [slot for slot in slots if slot.key not in members]
    for slot in slots:
        if not _has_members(slot.value):
            yield slot
        elif id(slot.value) not in seen:
            yield from slots_of(slot.value, slot.name, seen)


def _has_members(value: Any) -> bool:
    if isinstance(value, list | tuple | deque | dict | nn.Module):
        return True
    return hasattr(value, "__dict__") and not isinstance(value, Tensor | ModuleType | type | fx.Graph)


def _stay_on_cpu(module: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    """Stands in for a layer's `cuda`, `cpu` and `to`, since a layer cannot be moved while it is traced."""
    dtypes = [getattr(value, "dtype", value) for value in (*args, *kwargs.values())]
    for dtype in dtypes:
        if isinstance(dtype, torch.dtype) and any(weight.dtype != dtype for weight in module.parameters()):
            nn.Module.to(module, dtype)
    return module


def _without_cuda(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def on_cpu(*args: Any, **kwargs: Any) -> Any:
        with _CpuForCuda(), mock.patch.multiple(torch.cuda, **CPU_TYPES):
            return forward(*args, **kwargs)

    return on_cpu


class _CpuForCuda(TorchFunctionMode):
    """While it is active, whatever is sent to a GPU, made on one or read from one is on the CPU instead."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in ("cuda", "pin_memory"):
            func, args, kwargs = Tensor.cpu, args[:1], {}
        elif name == "to" and len(args) > 1 and isinstance(args[1], str | int | torch.device):
            args = (args[0], "cpu", *args[2:])
        elif name == "type" and len(args) > 1 and getattr(args[1], "is_cuda", False) and isinstance(args[1], type):
            args = (args[0], args[1].dtype, *args[2:])  # type: ignore[attr-defined]
        elif name == "type" and len(args) > 1 and isinstance(args[1], str):
            args = (args[0], args[1].replace(".cuda", ""), *args[2:])
        if kwargs.get("device") is not None:
            kwargs["device"] = "cpu"
        if pytree.tree_any_only(Tensor, lambda x: x.is_cuda, (args, kwargs)):
            args, kwargs = pytree.tree_map_only(Tensor, Tensor.cpu, (args, kwargs))
        return func(*args, **kwargs)
