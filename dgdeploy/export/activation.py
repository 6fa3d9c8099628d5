"""Finding what a classifier returns: logits, or confidences that it has already made from them."""

from collections.abc import Callable, Set
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Activation

SIGMOIDS: Set[Callable] = {torch.sigmoid, torch.sigmoid_, torch.special.expit, Tensor.sigmoid, Tensor.sigmoid_}
PRODUCTS: Set[Callable] = {
    F.linear,
    F.conv2d,
    F.cosine_similarity,
    torch.einsum,
    torch.matmul,
    torch.mm,
    Tensor.matmul,
    Tensor.mm,
}
FAR_LOGIT = 1000.0


def with_logits(network: nn.Module, images: Tensor) -> tuple[nn.Module, Activation]:
    """A network that returns logits, and what turns them into the confidences that `network` means."""
    with torch.no_grad():
        with _Replacing(SIGMOIDS, None, _unchanged) as calls:
            outputs = network(images)
        if not _are_shares(outputs):
            return network, "softmax"
        bare = WithoutSigmoid(network, calls.count).eval()
        if calls.count and torch.allclose(bare(images).sigmoid(), outputs, rtol=0, atol=1e-6):
            return bare, "sigmoid"
        sums_to_one = torch.allclose(outputs.sum(1), torch.tensor(1.0), rtol=0, atol=1e-5)
        if sums_to_one or _is_squashed(network, images):
            step = "softmax" if sums_to_one else "activation"
            raise DgdeployError("The model returns probabilities, not logits", f"Export it without its last {step}.")
    return network, "softmax"


class WithoutSigmoid(nn.Module):
    """A network that leaves out one of its calls to a sigmoid. They are counted from 1."""

    def __init__(self, network: nn.Module, call: int) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, images: Tensor) -> Tensor:
        with _Replacing(SIGMOIDS, self.call, _unchanged):
            return self.network(images)


class _Replacing(TorchFunctionMode):
    """Counts the calls of some functions, and gives one of them to `replacement`."""

    def __init__(self, functions: Set[Callable], call: int | None, replacement: Callable[..., Tensor]) -> None:
        super().__init__()
        self.functions, self.call, self.replacement, self.count = functions, call, replacement, 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in self.functions and args:
            self.count += 1
            if self.count == self.call:
                return self.replacement(func, args, kwargs or {})
        return func(*args, **kwargs or {})


def _are_shares(outputs: object) -> bool:
    return isinstance(outputs, Tensor) and outputs.ndim == 2 and bool(((outputs >= 0) & (outputs <= 1)).all())


def _is_squashed(network: nn.Module, images: Tensor) -> bool:
    """Small logits and cosines can lie between 0 and 1 too, but not when the last product is pushed far out."""
    with _Replacing(PRODUCTS, None, _far_out) as products:
        network(images)
    with _Replacing(PRODUCTS, products.count, _far_out):
        return products.count > 0 and _are_shares(network(images.repeat(8, 1, 1, 1)))


def _far_out(func: Callable, args: tuple, kwargs: dict) -> Tensor:
    return FAR_LOGIT * torch.randn(func(*args, **kwargs).shape, generator=torch.Generator().manual_seed(0))


def _unchanged(func: Callable, args: tuple, kwargs: dict) -> Tensor:
    return args[0]
