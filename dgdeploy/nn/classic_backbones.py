"""The backbones of FFM's experiments that timm lacks, with the two attributes of timm's that training reads."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torchvision
from torch import Tensor, nn

from dgdeploy.errors import DgdeployError, first_line

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CENTRED = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}

Size = tuple[int, int]


def lenet5(num_classes: int, size: Size) -> nn.Module:
    """The wide LeNet that papers on single-source digits share: 64 and 128 filters, then two layers of 1,024."""
    height, width = (((side - 4) // 2 - 4) // 2 for side in size)
    if min(height, width) < 1 or max(size) > 128:
        raise DgdeployError("lenet5 takes images of 16 to 128 pixels a side", "Pass --image-size 32.")
    layers = OrderedDict(
        stage1=nn.Sequential(nn.Conv2d(3, 64, 5), nn.MaxPool2d(2), nn.ReLU()),
        stage2=nn.Sequential(nn.Conv2d(64, 128, 5), nn.MaxPool2d(2), nn.ReLU()),
        hidden=nn.Sequential(
            nn.Flatten(), nn.Linear(128 * height * width, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()
        ),
        fc=nn.Linear(1024, num_classes),
    )
    return _described(nn.Sequential(layers), CENTRED, "fc", {"stage1": 64, "stage2": 128})


class _WideBlock(nn.Module):
    """A pre-activation residual block (Zagoruyko and Komodakis, BMVC 2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU())
        self.residual = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        self.project = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.residual(activated) + (self.project(activated) if self.project else x)


def wrn16_4(num_classes: int, size: Size) -> nn.Module:
    def stage(inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(_WideBlock(inputs, outputs, stride), _WideBlock(outputs, outputs, 1))

    layers = OrderedDict(
        stem=nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        stage1=stage(16, 64, 1),
        stage2=stage(64, 128, 2),
        stage3=stage(128, 256, 2),
        pool=nn.Sequential(nn.BatchNorm2d(256), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        fc=nn.Linear(256, num_classes),
    )
    model = nn.Sequential(layers)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return _described(model, CENTRED, "fc", {"stem": 16, "stage1": 64, "stage2": 128, "stage3": 256})


def alexnet(num_classes: int, size: Size) -> nn.Module:
    stages = {"features.2": 64, "features.5": 192, "features.12": 256}
    return _described(torchvision.models.alexnet(num_classes=num_classes), IMAGENET, "classifier.6", stages)


CLASSIC_BACKBONES: dict[str, Callable[[int, Size], nn.Module]] = {
    "lenet5": lenet5,
    "wrn16_4": wrn16_4,
    "alexnet": alexnet,
}


def create_classic(name: str, num_classes: int, size: Size | None) -> nn.Module:
    return CLASSIC_BACKBONES[name](num_classes, size or (32, 32))


def imagenet_weights(name: str) -> dict[str, Any]:
    if name != "alexnet":
        raise DgdeployError(f"{name} has no pretrained weights", "Pass --set pretrained=false.")
    try:
        published = torchvision.models.AlexNet_Weights.IMAGENET1K_V1
        return dict(published.get_state_dict(progress=False, check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise download_failure(name, error) from error


def download_failure(name: str, error: Exception) -> DgdeployError:
    return DgdeployError(
        f"Could not download the weights of {name} ({first_line(error)})",
        "With no network, pass --set weights=FILE, or start from scratch with --set pretrained=false.",
    )


def _described(model: Any, statistics: dict[str, Any], head: str, stages: dict[str, int]) -> nn.Module:
    model.pretrained_cfg = statistics | {"classifier": head}
    model.feature_info = [{"module": name, "num_chs": channels} for name, channels in stages.items()]
    return model
