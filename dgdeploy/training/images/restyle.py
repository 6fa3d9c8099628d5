"""Changes of colour and texture that keep an image's shapes, for a whole (N, 3, H, W) batch at once."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

LARGEST_KERNEL = 7


def randomly_filtered(images: Tensor) -> Tensor:
    """Blend each normalised image with its convolution by a fresh kernel, 1, 3, 5 or 7 pixels wide."""
    count, device, reach = len(images), images.device, LARGEST_KERNEL // 2
    radius = torch.randint(reach + 1, (count, 1, 1, 1, 1), device=device)
    offset = torch.arange(-reach, reach + 1, device=device).abs()
    inside = torch.maximum(offset[:, None], offset) <= radius
    kernels = torch.randn(count, 3, 3, *inside.shape[-2:], device=device) * inside / (math.sqrt(3) * (2 * radius + 1))
    side_by_side = F.pad(images, [reach] * 4, mode="replicate").flatten(0, 1)[None]
    filtered = F.conv2d(side_by_side, kernels.flatten(0, 1), groups=count).view(images.shape)
    return torch.lerp(images, filtered.to(images.dtype), torch.rand(count, 1, 1, 1, device=device))


def with_amplitude(images: Tensor, donors: Tensor, share: Tensor | float = 1.0) -> Tensor:
    """Keep each image's phase, and move its amplitude that share of the way to its donor's."""
    spectrum = torch.fft.rfft2(images)
    own = amplitude(spectrum)
    mixed = torch.lerp(own, amplitude(torch.fft.rfft2(donors)), share)
    return torch.fft.irfft2(spectrum * (mixed / own), s=images.shape[2:])


def amplitude(spectrum: Tensor) -> Tensor:
    """Never quite zero, so that it can be divided by and has a gradient everywhere."""
    return (spectrum.real.square() + spectrum.imag.square() + 1e-12).sqrt()
