"""A run's network, built only once its weights vouch for what the manifest asks to allocate."""

import torch
from torch import nn

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.manifest import RUN_MANIFEST, RUN_WEIGHTS, Architecture
from dgdeploy.nn.backbones import create_model
from dgdeploy.nn.image_classifier import load_network
from dgdeploy.runtime.artifact import Artifact


def network_of(run: Artifact) -> nn.Module:
    info = run.classifier
    assert info
    size = info.preprocessing.height, info.preprocessing.width
    try:
        needed = _parameter_count(info.architecture, len(info.classes), size) if info.architecture else 0
    except DgdeployError as error:
        raise _unbuildable(run, error.cause) from error
    if needed > len(run.weights):  # each takes a byte at the least
        cause = f"{run.path / RUN_WEIGHTS} is damaged, or too small for the network that {RUN_MANIFEST} describes"
        raise DgdeployError(cause, "Copy the whole run again, or train it again.")
    try:
        return load_network(run.path, info, run.weights)
    except (AssertionError, ArithmeticError, ValueError) as error:  # how timm refuses an image size
        raise _unbuildable(run, first_line(error)) from error


def _unbuildable(run: Artifact, reason: str) -> DgdeployError:
    cause = f"{run.path / RUN_MANIFEST} names a network that cannot be built ({reason})"
    return DgdeployError(cause, "Upgrade dgdeploy and timm, or copy the whole run again.")


def _parameter_count(architecture: Architecture, classes: int, size: tuple[int, int]) -> int:
    try:
        with torch.device("meta"):  # shapes without memory
            network = create_model(architecture.backbone, architecture.norm, classes, image_size=size)
    except DgdeployError:
        raise
    except Exception:  # older releases of timm read values as they build, and fail in any way without them
        return 0
    return sum(parameter.numel() for parameter in network.parameters())
