"""The networks that are timed, and their exports. Time does not depend on the weights, so they are random."""

from pathlib import Path

import torch
from torch import nn

from benchmarks.images import CLASSES, labelled_images
from benchmarks.plan import Network
from dgdeploy.choices import Lowering, Precision
from dgdeploy.export import Preprocessing, export_classifier
from dgdeploy.workflows.doctor.networks import untrained

CHECKED_IMAGES = 28
VALIDATION_IMAGES = 70


def preprocessing(network: Network) -> Preprocessing:
    return Preprocessing(
        height=network.side,
        width=network.side,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        reduced_jpeg_decoding=True,
    )


def build(network: Network, norm: str = "dac-sc") -> nn.Module:
    """The same weights at every call."""
    torch.manual_seed(0)
    return untrained(network.backbone, norm, len(CLASSES))


def exported(
    work: Path,
    network: Network,
    norm: str = "dac-sc",
    precision: Precision = "fp32",
    lowering: Lowering = "auto",
    *,
    shift_check: bool = False,
) -> Path:
    """Made once in a run, by the public export, so it has passed parity."""
    path = work / f"{network.backbone}-{network.side}-{norm}-{precision}-{lowering}{'-shift' * shift_check}.onnx"
    if not path.exists():
        export_classifier(
            build(network, norm),
            path,
            classes=CLASSES,
            preprocessing=preprocessing(network),
            data=labelled_images(work, CHECKED_IMAGES, network.side),
            val=labelled_images(work, VALIDATION_IMAGES, network.side) if shift_check else None,
            precision=precision,
            lowering=lowering,
        )
    return path
