"""Each channel's mean and variance over its map, with a gradient that takes one pass over it.

Autograd's own takes several, and loses the channels-last layout, which makes the layers over three times slower.
"""

from typing import Any

import torch
from torch import Tensor


def spatial_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of (N, C, H, W), each as (N, C, 1, 1). Those of BF16 are in FP32."""
    return _Moments.apply(x) if torch.is_grad_enabled() else _Moments.forward(x)


class _Moments(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        mean = _spatial_mean(x)
        deviation = x - mean.to(x.dtype)
        return mean, _spatial_mean(deviation.mul_(deviation))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(inputs[0], output[0])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (x, mean), (of_mean, of_variance) = ctx.saved_tensors, gradients
        count = x.shape[2] * x.shape[3]
        slope = of_variance * (2 / count)
        return torch.addcmul((of_mean / count - slope * mean).to(x.dtype), x, slope.to(x.dtype))


def _spatial_mean(x: Tensor) -> Tensor:
    if x.dtype != torch.bfloat16:
        return x.mean((2, 3), keepdim=True)
    # `mean` would first copy the map to FP32, and take ten times as long.
    return x.sum((2, 3), keepdim=True).float() / (x.shape[2] * x.shape[3])
