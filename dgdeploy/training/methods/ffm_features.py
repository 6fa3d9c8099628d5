"""FFM's two changes to feature maps: learned noise on their amplitudes, and frequency dropout (eq. 9 to 11)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from timm.models import ResNet
from torch import Tensor, nn

from dgdeploy.errors import DgdeployError
from dgdeploy.nn.shapes import module_shapes
from dgdeploy.training.methods.half_spectrum import HalfSpectrum
from dgdeploy.training.recipe import Recipe


class FeatureAugmentation(nn.Module):
    """Kept outside the network, and hooked into it for one pass at a time."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        shapes = _first_stages(network, recipe)
        self.places = list(shapes)
        self.layers = nn.ModuleList(SpectralNoise(shape, recipe.ffm_feature_rate) for shape in shapes.values())

    @contextmanager
    def inside(self, network: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for place, layer in zip(self.places, self.layers, strict=True):
                hook = network.get_submodule(place).register_forward_hook(lambda _, __, x, layer=layer: layer(x))
                hooks.enter_context(hook)
            yield


class SpectralNoise(nn.Module):
    def __init__(self, shape: Sequence[int], rate: float) -> None:
        super().__init__()
        _, channels, height, width = shape
        self.transform = HalfSpectrum(height, width)
        self.rate = rate
        self.project = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        spectrum = self.transform(x)
        # One draw for all channels of a frequency: the lowest draws are perturbed, and the highest are dropped.
        draw = torch.rand(*spectrum.shape[:2], 1, spectrum.shape[3], 1, device=x.device)
        draw[:, 0, :, 0] = 0.5  # without its mean, a map of activations is no longer one
        perturbed, dropped = (chosen.to(spectrum.dtype) for chosen in (draw < self.rate, draw > 1 - self.rate))
        # Eq. 9 as a change of up to 100% in each amplitude, so that no angle is taken and the adversary has a limit.
        size = torch.hypot(*spectrum.detach().split(1, 2))
        change = self.project(size.log1p_()).tanh_() * perturbed - dropped
        return x + self.transform.inverse(spectrum * change)  # so half precision rounds only the change


def _first_stages(network: Any, recipe: Recipe) -> dict[str, Sequence[int]]:
    """The modules whose outputs are changed, with the shapes of those."""
    listed = getattr(network, "feature_info", [])
    stages = {stage["module"]: stage["num_chs"] for stage in list(listed)[: recipe.ffm_feature_stages]}
    if isinstance(network, ResNet):  # after the stem's pooling, a quarter as much to transform
        stages = {"maxpool" if name == "act1" else name: count for name, count in stages.items()}
    returned = {name: shapes.returned for name, shapes in module_shapes(network, recipe.image_size).items()}
    usable = sum(len(returned.get(name, ())) == 4 and returned[name][1] == count for name, count in stages.items())
    if usable < recipe.ffm_feature_stages:
        raise DgdeployError(
            f"FFM is set to change {recipe.ffm_feature_stages} feature maps, and {recipe.backbone} has {usable}",
            f"Pass --set ffm_feature_stages={usable}.",
        )
    return {name: returned[name] for name in stages}
