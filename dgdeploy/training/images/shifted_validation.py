"""Fixed changes of appearance that stand in for unseen domains when choosing a checkpoint.

No method or augmentation here trains on any of them, so a model cannot score well by having practised them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def shifted(pixels: Tensor, indices: list[int]) -> Tensor:
    """uint8 NHWC in and out. An image's index alone decides what happens to it."""
    changed = []
    for image, index in zip(pixels, indices, strict=True):
        random = torch.Generator().manual_seed(index)
        changed.append(SHIFTS[index % len(SHIFTS)](image.permute(2, 0, 1)[None] / 255, random))
    return (torch.cat(changed).clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1)


def _outlines(image: Tensor, random: torch.Generator) -> Tensor:
    smooth = _blurred(image, 3)
    edges = (F.max_pool2d(smooth, 3, 1, 1) - smooth).mean(1, keepdim=True)
    return (1 - 2 * edges / edges.max().clamp(min=1e-3)).expand_as(image)


def _flat_colours(image: Tensor, random: torch.Generator) -> Tensor:
    return (_blurred(image, 3) * 2).round() / 2


def _two_tones(image: Tensor, random: torch.Generator) -> Tensor:
    dark, light = torch.rand(2, 1, 3, 1, 1, generator=random) * 0.4
    grey = image.mean(1, keepdim=True)
    return torch.where(grey > grey.mean(), 1 - light, dark)


def _noise(image: Tensor, random: torch.Generator) -> Tensor:
    return image + 0.15 * torch.randn(image.shape, generator=random)


def _low_resolution(image: Tensor, random: torch.Generator) -> Tensor:
    small = F.interpolate(image, [max(side // 3, 1) for side in image.shape[2:]], mode="area")
    return F.interpolate(small, image.shape[2:], mode="bilinear")


def _patchy_haze(image: Tensor, random: torch.Generator) -> Tensor:
    haze = F.interpolate(torch.rand(1, 3, 6, 6, generator=random), image.shape[2:], mode="bicubic")
    return torch.lerp(image, haze, 0.6)


def _blurred(image: Tensor, width: int) -> Tensor:
    return F.avg_pool2d(image, width, 1, width // 2, count_include_pad=False)


SHIFTS = (_outlines, _flat_colours, _two_tones, _noise, _low_resolution, _patchy_haze)
