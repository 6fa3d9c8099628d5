"""The self-test's models. Their weights are random, and the same at every call."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import normalised
from dgdeploy.export import Preprocessing, export_classifier, to_onnx
from dgdeploy.files import atomic_write
from dgdeploy.manifest import TensorSpec
from dgdeploy.nn import CCNorm, SCNorm, create_model, in_form
from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends.pytorch.backend import TorchBackend, classifier_backend

if TYPE_CHECKING:
    from dgdeploy.workflows.doctor.cases import Case

SIDE, TIMED_SIDE, TIMED_BACKBONE = 14, 224, "resnet50"  # 14 is no power of two, and has a Nyquist frequency
CHANNELS, CLASSES = 32, 16  # TensorRT's INT8 kernels work on 32 channels at a time
CHECK_IMAGES = 48
RESIDUAL_GAIN, HEAD_BIAS = 0.1, 6


class SmallClassifier(nn.Module):
    """A residual block between two of DAC's layers."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.branch = nn.Conv2d(3, CHANNELS, 3, padding=1), nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.content, self.style, self.head = CCNorm(CHANNELS), SCNorm(CHANNELS), nn.Linear(CHANNELS, CLASSES)
        # Each channel's mean is kept far from zero, where rounding would flip its sign and the output would jump.
        self.stem.bias = nn.Parameter(torch.tensor([2.0, -2.0]).repeat(CHANNELS // 2))
        self.content.running_mean.copy_(self.stem.bias.detach())
        # One class wins clearly, or rounding would change labels. A larger bias would drown the rest in FP16.
        self.head.bias = nn.Parameter(0.25 * torch.eye(CLASSES)[0])

    def forward(self, images: Tensor) -> Tensor:
        maps = self.content(self.stem(images)).relu()
        return self.head(self.style((maps + self.branch(maps)).relu()).mean((2, 3)))


class Filter(nn.Module):
    """A learned filter, with a change of amplitude and of phase, between two convolutions."""

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = nn.Conv2d(3, 8, 1, bias=False), nn.Conv2d(8, 3, 1, bias=False)
        self.gains = nn.Parameter(torch.randn(8, SIDE, SIDE // 2 + 1, 2))

    def forward(self, images: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(self.before(images), norm="ortho") * torch.view_as_complex(self.gains)
        offset = spectrum + 1 + 2 * spectrum.abs()  # its phase stays away from pi, where it jumps
        changed = torch.polar(spectrum.abs(), 3 * offset.angle()) + spectrum
        return self.after(torch.fft.irfft2(changed, (SIDE, SIDE), norm="ortho"))


def untrained(backbone: str, norm: str, classes: int) -> nn.Module:
    """A backbone that takes as long as a trained one."""
    model: Any = create_model(backbone, norm, classes)
    for layer in model.modules():
        # timm starts each residual branch at zero, which a runtime could skip.
        if isinstance(layer, nn.BatchNorm2d) and not layer.weight.any():
            nn.init.constant_(layer.weight, RESIDUAL_GAIN)
    # Random logits lie so close that rounding would change labels, as it does not in a trained model.
    model.get_classifier().bias.data = torch.linspace(-1, 1, classes) * HEAD_BIAS
    return model.eval()


def export(case: "Case", path: Path, scratch: Path) -> None:
    network, settings = _network(case.model)
    options: dict[str, Any] = {"lowering": case.lowering, "precision": case.precision}
    if isinstance(network, Filter):
        to_onnx(network, torch.tensor(normalised(_pixels(2), settings)), path, **options)
        return
    (data := scratch / "images").mkdir(exist_ok=True)
    for index, image in enumerate(_pixels(CHECK_IMAGES)):
        Image.fromarray(image).save(data / f"{index}.png")
    classes = [f"class {index}" for index in range(CLASSES)]
    export_classifier(network, path, classes=classes, preprocessing=settings, data=data, **options)


def write_reference(model: str, count: int, path: Path) -> None:
    network, settings = _network(model)
    pixels = _pixels(CHECK_IMAGES + count)[CHECK_IMAGES:]  # none that INT8 was calibrated on
    images = np.ascontiguousarray(normalised(pixels, settings))
    with torch.no_grad():
        outputs = in_form(network, "fft").double()(torch.tensor(images).double()).numpy()
    with atomic_write(path) as draft:
        np.savez(draft, inputs=images if isinstance(network, Filter) else pixels, outputs=outputs)


def session(case: "Case", device: str) -> Session:
    network, settings = _network(case.model)
    if isinstance(network, Filter):
        spec = TensorSpec(name="images", dtype="float32", shape=(None, 3, SIDE, SIDE))
        network.register_forward_hook(lambda _, __, output: (output,))
        return Session(TorchBackend(network.to(device), [spec], ["output"], device, graphs=device != "cpu"))
    network = in_form(network, "fft" if case.lowering == "fft" else "closed")
    return Session(classifier_backend(ImageClassifier(network, settings), device, half=case.precision == "fp16"))


def _network(model: str) -> tuple[nn.Module, Preprocessing]:
    network: nn.Module
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if model in ("classifier", "filter"):
            network, side = SmallClassifier() if model == "classifier" else Filter(), SIDE
        else:
            network, side = untrained(TIMED_BACKBONE, "dac-sc" if model == "dac" else "none", CLASSES), TIMED_SIDE
    return network.eval(), Preprocessing(height=side, width=side, mean=(0.5,) * 3, std=(0.5,) * 3)


def _pixels(count: int) -> np.ndarray:
    return np.stack(generated_images(count, SIDE, SIDE))
