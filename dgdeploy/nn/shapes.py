"""What each module of a network takes and returns at one image size."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Shapes(NamedTuple):
    taken: torch.Size
    returned: torch.Size


def module_shapes(network: nn.Module, image_size: tuple[int, int]) -> dict[str, Shapes]:
    """By module name, for the modules that map a tensor to a tensor. Leaves the network in evaluation mode."""
    shapes: dict[str, Shapes] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
            shapes[name] = Shapes(inputs[0].shape, output.shape)

    with ExitStack() as hooks, torch.no_grad():
        for name, module in network.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        network.eval()(next(network.parameters()).new_zeros(1, 3, *image_size))
    return shapes
