"""Finding what a classifier returns: logits, or confidences that it has already made from them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Activation
from dgdeploy.nn.image_classifier import possible_heads

SIGMOIDS = {torch.sigmoid, torch.sigmoid_, torch.special.expit, Tensor.sigmoid, Tensor.sigmoid_}
FAR_LOGIT = 1000.0


def with_logits(network: nn.Module, images: Tensor) -> tuple[nn.Module, Activation]:
    """A network that returns logits, and what turns them into the confidences that `network` means."""
    with torch.no_grad():
        with _SkippingSigmoid(None) as calls:
            outputs = network(images)
        if not _are_shares(outputs):
            return network, "softmax"
        bare = WithoutSigmoid(network, calls.count).eval()
        if calls.count and torch.allclose(bare(images).sigmoid(), outputs, rtol=0, atol=1e-6):
            return bare, "sigmoid"
        sums_to_one = torch.allclose(outputs.sum(1), torch.tensor(1.0), rtol=0, atol=1e-5)
        if sums_to_one or _stays_within_one(network, images):
            step = "softmax" if sums_to_one else "activation"
            raise DgdeployError("The model returns probabilities, not logits", f"Export it without its last {step}.")
    return network, "softmax"


class WithoutSigmoid(nn.Module):
    """A network that leaves out one of its calls to a sigmoid. They are counted from 1."""

    def __init__(self, network: nn.Module, call: int) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, images: Tensor) -> Tensor:
        with _SkippingSigmoid(self.call):
            return self.network(images)


class _SkippingSigmoid(TorchFunctionMode):
    def __init__(self, skipped: int | None) -> None:
        super().__init__()
        self.skipped, self.count = skipped, 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in SIGMOIDS and args:
            self.count += 1
            if self.count == self.skipped:
                return args[0]
        return func(*args, **kwargs or {})


def _are_shares(outputs: object) -> bool:
    return isinstance(outputs, Tensor) and outputs.ndim == 2 and bool(((outputs >= 0) & (outputs <= 1)).all())


def _stays_within_one(network: nn.Module, images: Tensor) -> bool:
    """Small logits can lie between 0 and 1 by chance, but not when every layer's result is pushed far out."""
    random = torch.Generator().manual_seed(0)
    hooks = [
        layer.register_forward_hook(lambda _, __, result: FAR_LOGIT * torch.randn(result.shape, generator=random))
        for layer in possible_heads(network)
    ]
    try:
        return bool(hooks) and _are_shares(network(images.repeat(4, 1, 1, 1)))
    finally:
        for hook in hooks:
            hook.remove()
