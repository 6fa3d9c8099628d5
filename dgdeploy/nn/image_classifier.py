"""A network in the shape that is deployed: pixels in, logits and features out."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from dgdeploy.choices import InputFormat
from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import RUN_WEIGHTS, ClassifierInfo, Preprocessing, TensorSpec
from dgdeploy.nn.backbones import create_model


class Normalise(nn.Module):
    """(N, 3, H, W) on a scale of 0 to 255, to what the network expects."""

    mean: Tensor
    gain: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(1, 3, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(preprocessing.std).view(1, 3, 1, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) * self.gain


class ImageClassifier(nn.Module):
    """Wraps any network that maps normalised images to logits. Its features are what its last layer reads."""

    def __init__(self, network: nn.Module, preprocessing: Preprocessing, input_format: InputFormat = "uint8") -> None:
        super().__init__()
        self.normalise = Normalise(preprocessing)
        self.network = network
        self.takes_pixels = input_format == "uint8"
        size = (preprocessing.height, preprocessing.width)
        dtype, shape = ("uint8", (None, *size, 3)) if self.takes_pixels else ("float32", (None, 3, *size))
        self.input_spec = TensorSpec(name="images", dtype=dtype, shape=shape)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.takes_pixels:
            images = self.normalise(images.float().permute(0, 3, 1, 2))  # TensorRT wants the cast first
        if torch.compiler.is_exporting():
            images = images.contiguous()  # channels-last strides would be traced into gathers
        layer_inputs: list[Tensor] = []
        hooks = [
            module.register_forward_pre_hook(lambda _, inputs: layer_inputs.append(inputs[0]))
            for module in self._possible_heads()
        ]
        try:
            logits = self.network(images)
        finally:
            for hook in hooks:
                hook.remove()
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            raise DgdeployError(
                "The model does not return one tensor of logits", "Wrap it so that it returns (batch, classes)."
            )
        return logits, _pooled(layer_inputs[-1] if layer_inputs else logits)

    def _possible_heads(self) -> list[nn.Module]:
        """Linear layers, or else convolutions. The one that runs last is the head."""
        modules = list(self.network.modules())
        return [m for m in modules if isinstance(m, nn.Linear)] or [m for m in modules if isinstance(m, nn.Conv2d)]


def load_network(run: Path, info: ClassifierInfo, weights: bytes) -> nn.Module:
    """The best network of a run, in evaluation mode. `open_artifact` gives `info` and `weights` as a pair."""
    remedy = "Copy the whole run again, or train it again."
    if info.architecture is None:
        raise DgdeployError(f"The manifest of {run} names no architecture", remedy)
    size = (info.preprocessing.height, info.preprocessing.width)
    network = create_model(info.architecture.backbone, info.architecture.norm, len(info.classes), image_size=size)
    try:
        network.load_state_dict(load(weights))
    except (SafetensorError, RuntimeError) as error:
        cause = f"{run / RUN_WEIGHTS} is damaged or from another model ({first_line(error)})"
        raise DgdeployError(cause, remedy) from error
    return network.eval()


def _pooled(features: Tensor) -> Tensor:
    if features.ndim == 4:
        return features.mean((2, 3))
    return features.mean(1) if features.ndim == 3 else features
