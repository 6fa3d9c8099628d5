"""Which half precision a device trains in."""

import torch
from torch import nn

from dgdeploy.nn.shapes import module_shapes


def half_type(device: torch.device, network: nn.Module, image_size: tuple[int, int]) -> torch.dtype | None:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # Without instructions for it, a CPU runs BF16 slower than FP32.
    fast = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if fast and not _strides_past_a_map(network, image_size) else None


def _strides_past_a_map(network: nn.Module, image_size: tuple[int, int]) -> bool:
    """oneDNN's BF16 gradients hold uninitialised memory where a convolution's input is narrower than its stride."""
    return any(
        isinstance(layer := network.get_submodule(name), nn.Conv2d) and shapes.taken[-1] < layer.stride[-1]
        for name, shapes in module_shapes(network, image_size).items()
    )
