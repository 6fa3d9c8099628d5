"""PCNorm, CCNorm and SCNorm (Lee, Bae and Kim, CVPR 2023), each in two forms that share their parameters.

Normalising a channel scales every frequency but zero by one positive number, so only the zero frequency's phase
can change, and that phase is a sign. Each layer is thus `x * scale[n, c] + shift[n, c]`: the closed form.
The FFT form is the paper's own, kept as the reference. docs/layers.md has the derivation.
"""

import copy
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgdeploy.choices import require_choice
from dgdeploy.errors import DgdeployError
from dgdeploy.nn.moments import spatial_moments
from dgdeploy.nn.spectra import compose, decompose

Form = Literal["closed", "fft"]
Base = Literal["instance", "layer", "batch"]
Model = TypeVar("Model", bound=nn.Module)

CONTENT_TEMPERATURE = 1e-6
STYLE_TEMPERATURE = 0.1


class Sign(nn.Module):
    """The zero frequency's phase, as +1 or -1. A module, so that parity can hook the one place where a layer jumps."""

    def forward(self, margin: Tensor) -> Tensor:
        # torch.sign would give 0 on a dead channel, whose phase is 0, and ONNX Runtime's Where is slow.
        return (margin >= 0).to(margin.dtype) * 2 - 1


class FrequencyNorm(nn.Module):
    """A base normalisation, a change to the spectrum, then an affine step. Takes (N, C, H, W).

    Not a subclass of BatchNorm2d, so that tools which fold or replace batch norms leave it alone.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, num_channels: int, base: Base, eps: float, momentum: float, form: Form) -> None:
        super().__init__()
        require_choice("base norm", base, Base)
        require_choice("form", form, Form)
        self.num_channels, self.base, self.eps, self.momentum, self.form = num_channels, base, eps, momentum, form
        self.weight = nn.Parameter(torch.ones(num_channels))
        self.bias = nn.Parameter(torch.zeros(num_channels))
        self.sign = Sign()
        if base == "batch":
            self.register_buffer("running_mean", torch.zeros(num_channels))
            self.register_buffer("running_var", torch.ones(num_channels))

    def forward(self, x: Tensor) -> Tensor:
        self._check_shape(x)
        # Statistics and spectra overflow in FP16. BF16 has the range, and a copy would cost more than the layer.
        as_it_is = x.dtype == torch.bfloat16 and self.training and self.form == "closed"
        wide = x if as_it_is else _widened(x)
        weight, bias = _per_channel(self.weight), _per_channel(self.bias)
        if self.form == "fft":
            return (self._fft_form(wide) * weight + bias).to(x.dtype)
        return self._scaled_and_shifted(wide, weight, bias).to(x.dtype)

    def _scaled_and_shifted(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        mean, base_mean, base_variance = self._statistics(x)
        scale, new_mean = self._closed_form(mean, base_mean, (base_variance + self.eps).sqrt())
        scale = scale * weight
        return torch.addcmul((new_mean * weight + bias - mean * scale).to(x.dtype), x, scale.to(x.dtype))

    def _closed_form(self, mean: Tensor, base_mean: Tensor, base_std: Tensor) -> tuple[Tensor, Tensor]:
        """What multiplies each channel's deviations from its mean, and the mean that it ends with."""
        raise NotImplementedError

    def _fft_form(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _statistics(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each channel's own mean, then the mean and variance that the base normalises by."""
        if self.base == "batch" and not self.training:
            base_mean, variance = (_per_channel(b).to(x.dtype) for b in (self.running_mean, self.running_var))
            return x.mean((2, 3), keepdim=True), base_mean, variance
        mean, variance = spatial_moments(x)
        base_mean = mean
        if self.base != "instance":  # pool the channels' own statistics, by the law of total variance
            axis = 0 if self.base == "batch" else 1
            base_mean = mean.mean(axis, keepdim=True)
            variance = (variance + (mean - base_mean).square()).mean(axis, keepdim=True)
        if self.base == "batch":
            self._track(base_mean, variance, count=x.numel() // self.num_channels)
        return mean, base_mean, variance

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, count: int) -> None:
        unbiased = variance * (count / (count - 1))
        self.running_mean.lerp_(mean.flatten().to(self.running_mean.dtype), self.momentum)
        self.running_var.lerp_(unbiased.flatten().to(self.running_var.dtype), self.momentum)

    def _base_norm(self, x: Tensor) -> Tensor:
        """PyTorch's own normalisation, so that the reference shares no arithmetic with the closed form."""
        if self.base == "instance":
            return F.instance_norm(x, eps=self.eps)
        if self.base == "layer":
            return F.layer_norm(x, x.shape[1:], eps=self.eps)
        return F.batch_norm(x, self.running_mean, self.running_var, None, None, self.training, self.momentum, self.eps)

    def _check_shape(self, x: Tensor) -> None:
        name = type(self).__name__
        if x.ndim != 4 or x.shape[1] != self.num_channels:
            raise DgdeployError(f"{name} got shape {tuple(x.shape)}", f"Pass (N, {self.num_channels}, H, W).")
        one_pixel = x.shape[2] * x.shape[3] == 1
        if one_pixel and (self.base == "instance" or (self.base == "batch" and self.training and len(x) == 1)):
            raise DgdeployError(f"{name} got a 1x1 feature map, which has no variance", "Use larger images.")

    def extra_repr(self) -> str:
        return f"{self.num_channels}, base={self.base!r}, form={self.form!r}"


class PCNorm(FrequencyNorm):
    """Phase-consistent norm: batch norm's amplitude with the input's phase."""

    def __init__(self, num_channels: int, eps: float = 1e-5, momentum: float = 0.1, *, form: Form = "closed") -> None:
        super().__init__(num_channels, "batch", eps, momentum, form)

    def _phase_source(self, x: Tensor, base_mean: Tensor) -> Tensor:
        return x

    def _closed_form(self, mean: Tensor, base_mean: Tensor, base_std: Tensor) -> tuple[Tensor, Tensor]:
        sign = self.sign(self._phase_source(mean, base_mean))
        return 1 / base_std, sign * (mean - base_mean).abs() / base_std

    def _fft_form(self, x: Tensor) -> Tensor:
        base_mean = x.mean((0, 2, 3)) if self.training else self.running_mean
        amplitude, _ = decompose(self._base_norm(x))
        _, phase = decompose(self._phase_source(x, _per_channel(base_mean)))
        return compose(amplitude, phase)


class CCNorm(PCNorm):
    """Content-controlling norm: batch norm's amplitude with the phase of the input less a share of the batch mean.

    The share acts only through a sign, so its gradient is zero. It is a buffer, and stays at the paper's start of 0.5.
    """

    content_logits: Tensor

    def __init__(self, num_channels: int, eps: float = 1e-5, momentum: float = 0.1, *, form: Form = "closed") -> None:
        super().__init__(num_channels, eps, momentum, form=form)
        self.register_buffer("content_logits", torch.zeros(2))

    def _phase_source(self, x: Tensor, base_mean: Tensor) -> Tensor:
        return x - base_mean * _first_share(self.content_logits.to(x.dtype), CONTENT_TEMPERATURE)


class SCNorm(FrequencyNorm):
    """Style-controlling norm: a learned blend of the normalised and the original amplitude, with the input's phase."""

    def __init__(
        self,
        num_channels: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        *,
        base: Base = "instance",
        form: Form = "closed",
    ) -> None:
        super().__init__(num_channels, base, eps, momentum, form)
        self.style_logits = nn.Parameter(torch.zeros(2))

    @property
    def style_weight(self) -> Tensor:
        """0 keeps the input's style and 1 removes it."""
        return _first_share(self.style_logits, STYLE_TEMPERATURE)

    def keep_original_style(self) -> None:
        """Fix the style weight at 0, which leaves only the affine step."""
        self.style_logits = nn.Parameter(torch.tensor([-10.0, 10.0]), requires_grad=False)

    def _scaled_and_shifted(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # In the custom-op lowering, eps is an input, which ONNX's instance norm cannot take.
        if self.base != "instance" or not torch.compiler.is_exporting() or isinstance(self.eps, Tensor):
            return super()._scaled_and_shifted(x, weight, bias)
        share = self.style_weight  # every runtime has one fast kernel for an instance norm
        return F.instance_norm(x, weight=self.weight * share, bias=self.bias, eps=self.eps) + x * (weight * (1 - share))

    def _closed_form(self, mean: Tensor, base_mean: Tensor, base_std: Tensor) -> tuple[Tensor, Tensor]:
        share = self.style_weight
        new_mean = (1 - share) * mean
        if self.base != "instance":  # instance norm leaves nothing at frequency zero
            new_mean = new_mean + self.sign(mean) * share * (mean - base_mean).abs() / base_std
        return share / base_std + (1 - share), new_mean

    def _fft_form(self, x: Tensor) -> Tensor:
        share = self.style_weight
        normalised_amplitude, _ = decompose(self._base_norm(x))
        amplitude, phase = decompose(x)
        return compose(share * normalised_amplitude + (1 - share) * amplitude, phase)


def in_form(model: Model, form: Form) -> Model:
    """A copy of `model` with every DAC layer in `form`."""
    require_choice("form", form, Form)
    duplicate = copy.deepcopy(model)
    for module in duplicate.modules():
        if isinstance(module, FrequencyNorm):
            module.form = form
    return duplicate


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _first_share(logits: Tensor, temperature: float) -> Tensor:
    return (logits / temperature).softmax(0)[0]


def _per_channel(vector: Tensor) -> Tensor:
    return vector.view(1, -1, 1, 1)
