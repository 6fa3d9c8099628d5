"""What is measured, and at which sizes."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from dgdeploy.runtime.device import find_driver

# Each is a module with `measure(plan)`. `make bench` runs the first group.
PARTS = (
    "dac_resnet50",
    "training_step",
    "files_to_labels",
    "cold_start",
    "predict_memory",
    "fft_blocks",
    "commands",
    "serving",
    "serving_soak",
    "one_worker",
)
PARTS_ON_REQUEST = ("pacs_quick",)


@dataclass(frozen=True)
class Network:
    backbone: str
    side: int

    def __str__(self) -> str:
        return f"{self.backbone} at {self.side} px"


TINY = Network("test_resnet", 32)


@dataclass(frozen=True)
class Sizes:
    large: Network = Network("resnet50", 224)  # the paper's
    small: Network = Network("resnet18", 112)  # the `quick` recipe's
    least: Network = Network("resnet10t", 32)  # the demo's
    batches: tuple[int, ...] = (1, 32)
    rounds: int = 10
    allowance: float = 7  # seconds of timing for one contender
    pacs_images: tuple[int, int] = (384, 32)  # for `small` and for `large`
    photos: int = 16
    photo_size: tuple[int, int] = (4000, 3000)
    files: int = 10_000  # this and the next two are also tried at ten times the size
    images: int = 280
    steps: int = 10
    fft_blocks: int | None = None  # how many of them, if not all
    quick_settings: tuple[tuple[str, object], ...] = ()  # changes to the `quick` recipe


SMOKE = Sizes(
    large=TINY,
    small=TINY,
    least=TINY,
    batches=(2,),
    rounds=1,
    pacs_images=(16, 8),
    photos=4,
    photo_size=(400, 300),
    files=50,
    images=56,
    steps=1,
    fft_blocks=1,
    quick_settings=(("backbone", TINY.backbone), ("image_size", TINY.side), ("pretrained", False), ("steps", 2)),
)


@dataclass(frozen=True)
class Plan:
    work: Path  # for generated images and exports, which the parts of one run share
    sizes: Sizes = field(default_factory=Sizes)

    @property
    def devices(self) -> list[str]:
        return ["cpu", "cuda"] if find_driver().gpus else ["cpu"]

    @property
    def pacs(self) -> Path | None:
        data = os.environ.get("DGDEPLOY_TEST_DATA")
        return Path(data, "pacs") if data else None
