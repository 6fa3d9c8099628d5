"""FFM's change to an image: noise and style branches on its spectrum, joined by learned masks (eq. 3 to 8).

Spectra are (N, H, W // 2 + 1, 3). The other half mirrors this one, so the result is real and costs half as much.
With channels last, the paper's 1x1 convolutions are matrix products.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgdeploy.training.images.restyle import amplitude
from dgdeploy.training.recipe import Recipe

LAYERS = list(pairwise((3, 64, 64, 3)))
LOWEST_THRESHOLD = 0.49
MASK_STEP = 0.1  # times the rate


class FrequencyModifier(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.averages_overlap = recipe.ffm_overlap == "mean"
        distance = _distance_from_highest_frequency(*recipe.image_size)
        self.noise = NoiseBranch(Mask(distance < recipe.ffm_noise_radius, recipe), recipe) if recipe.ffm_noise else None
        self.style = StyleBranch(Mask(distance > recipe.ffm_style_radius, recipe), recipe) if recipe.ffm_style else None

    def forward(self, images: Tensor) -> Tensor:
        spectrum = spectrum_of(images)
        size = amplitude(spectrum)
        noisy, styled = (branch.mask(size) if branch else torch.zeros_like(size) for branch in (self.noise, self.style))
        both = noisy * styled
        untouched = 1 - noisy - styled + both
        if self.averages_overlap:
            noisy, styled = noisy - both / 2, styled - both / 2
        # A new amplitude on the old phase is a factor on the spectrum, so no angle is taken.
        changed = spectrum * (untouched + noisy + (styled * self.style(size) / size if self.style else 0))
        if self.noise:
            changed = changed + noisy * self.noise(spectrum)
        return _within_reason(_images_of(changed, images.shape[3]), images)


class Mask(nn.Module):
    """Draws which frequencies a branch gets: the stronger a frequency and the larger its weight, the likelier."""

    def __init__(self, band: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.scale = recipe.ffm_mask_scale
        self.weight = nn.Parameter(band[..., None].repeat(1, 1, 3).float(), requires_grad=recipe.ffm_learn_masks)

    def forward(self, size: Tensor) -> Tensor:
        if not self.weight.requires_grad:
            return self.weight
        confidence = self._confidence(size)
        drawn = torch.empty_like(confidence).uniform_(LOWEST_THRESHOLD, 1) < confidence
        return drawn + (confidence - confidence.detach())  # 0 or 1, with the confidence's gradient

    def even_out_gradient(self) -> None:
        """Keep only its sign. One frequency's own gradient is so small that weight decay would outweigh it."""
        if self.weight.grad is not None:
            self.weight.grad.sign_().mul_(MASK_STEP)

    def chance(self, size: Tensor) -> Tensor:
        if not self.weight.requires_grad:
            return self.weight.expand_as(size)
        return ((self._confidence(size) - LOWEST_THRESHOLD) / (1 - LOWEST_THRESHOLD)).clamp(min=0)

    def _confidence(self, size: Tensor) -> Tensor:
        return torch.sigmoid(self.weight * size * self.scale)


class NoiseBranch(nn.Module):
    """Three complex layers, with a ReLU on each part. A bias would only light up the image's first pixel."""

    def __init__(self, mask: Mask, recipe: Recipe) -> None:
        super().__init__()
        self.mask, self.limit = mask, recipe.ffm_noise
        self.weights = nn.ParameterList(torch.randn(2, outputs, inputs) / inputs**0.5 for inputs, outputs in LAYERS)

    def forward(self, spectrum: Tensor) -> Tensor:
        parts = torch.cat([spectrum.real, spectrum.imag], -1)
        for index, (real, imaginary) in enumerate(self.weights):
            product = torch.cat([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
            parts = F.linear(parts.relu_() if index else parts, product)
        parts = parts.float()
        # Unlimited, the adversary's best move is to drown the image.
        ratio = parts.square().sum(-1, keepdim=True) / amplitude(spectrum).square().sum(-1, keepdim=True)
        return torch.complex(*(parts * self.limit * (ratio + self.limit**2).rsqrt()).chunk(2, -1))


class StyleBranch(nn.Module):
    """Three layers from amplitudes to amplitudes. A negative one inverts that frequency."""

    def __init__(self, mask: Mask, recipe: Recipe) -> None:
        super().__init__()
        self.mask, self.jitter = mask, recipe.ffm_style_jitter
        self.weights = nn.ParameterList(nn.init.kaiming_normal_(torch.empty(widths[::-1])) for widths in LAYERS)

    def forward(self, size: Tensor) -> Tensor:
        first, second, last = self.weights
        hidden = F.linear(F.linear(size, first).relu_(), second).relu_()
        # Each image gets a last layer of its own. Without that, the whole batch would have one style.
        gains = 1 - self.jitter + self.jitter * torch.randn(len(size), hidden.shape[-1], 1, device=size.device)
        return (hidden.flatten(1, 2) @ (gains * last.T)).view(size.shape).float()


def spectrum_of(images: Tensor) -> Tensor:
    return torch.fft.rfft2(images.float(), norm="ortho").permute(0, 2, 3, 1).contiguous()


def _images_of(spectrum: Tensor, width: int) -> Tensor:
    rows = torch.fft.ifft(spectrum.permute(0, 3, 1, 2), dim=2, norm="ortho")
    # The columns that mirror themselves must be real, or cuFFT's result is undefined.
    has_imaginary = torch.arange(rows.shape[3], device=rows.device) * 2 % width != 0
    return torch.fft.irfft(torch.complex(rows.real, rows.imag * has_imaginary), width, norm="ortho")


def _within_reason(changed: Tensor, original: Tensor) -> Tensor:
    """Keep the original's contrast and a bounded mean colour, so that the adversary cannot win by scale alone."""
    mean, limit = changed.mean((2, 3), keepdim=True), original.mean((2, 3), keepdim=True).abs().clamp(min=1)
    before, after = (images.var((2, 3), keepdim=True).mean(1, keepdim=True) + 1e-6 for images in (original, changed))
    return (changed - mean) * (before / after).sqrt() + mean.clamp(-limit, limit)


def _distance_from_highest_frequency(height: int, width: int) -> Tensor:
    """In shares of the side, on the unshifted spectrum, whose centre is the highest frequency."""
    down, across = torch.arange(height) / height - 0.5, torch.arange(width // 2 + 1) / width - 0.5
    return torch.hypot(down[:, None], across)
