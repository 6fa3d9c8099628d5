"""Trying a model on inputs like its examples, to learn what tracing does not show."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from dgdeploy.evaluation.parity.tensors import TOLERANCES


def varied(arguments: Any, seed: int, gain: float = 1.0) -> Any:
    """New arguments on the CPU. Each real tensor is moved about within its range, as examples are often zeros."""
    generator = torch.Generator().manual_seed(seed)

    def moved(example: Tensor) -> Tensor:
        example = example.detach().to("cpu", copy=True)
        if not (example.is_floating_point() or example.is_complex()):
            return example
        low, high = example.real.min(), example.real.max()
        noise = torch.rand(example.shape, dtype=example.dtype, generator=generator)
        return (example + low + noise * (high - low if high > low else 1)) / 2 * gain

    return pytree.tree_map_only(Tensor, moved, arguments)


def outputs_of(model: Callable[..., Any], arguments: Sequence[Any]) -> list[Tensor]:
    """A model that draws noise draws the same each time."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [leaf.clone() for leaf in pytree.tree_leaves(model(*arguments)) if isinstance(leaf, Tensor)]


def same_outputs(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> bool:
    """To well within what the check allows."""
    if [output.shape for output in expected] != [output.shape for output in actual]:
        return False
    for wanted, given in zip(expected, actual, strict=True):
        wanted, given = (output.to(torch.complex128).nan_to_num(0, 0, 0) for output in (wanted, given))
        if wanted.numel() and (wanted - given).abs().max() > TOLERANCES["fp32"] / 10 * wanted.abs().max():
            return False
    return True
