"""What parity trusts: PyTorch on the CPU in FP32, with DAC's layers in the paper's literal FFT form."""

from pathlib import Path

import torch
from torch import nn

from dgdeploy.manifest import ClassifierInfo, Manifest
from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.nn.norms import FrequencyNorm, in_form
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends.pytorch.backend import TorchBackend
from dgdeploy.runtime.backends.pytorch.network import network_of
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.session import Session


def reference_classifier(network: nn.Module, info: ClassifierInfo, path: Path | None = None) -> tuple[Classifier, str]:
    """A copy of `network` as the reference, and its description."""
    module = ImageClassifier(in_form(network, "fft"), info.preprocessing).to("cpu", torch.float32).eval()
    backend = TorchBackend(module, [module.input_spec], ["logits", "features"])
    has_layers = any(isinstance(layer, FrequencyNorm) for layer in module.modules())
    session = Session(backend, Manifest(kind="classifier", versions={}, classifier=info), path)
    return Classifier(session), "PyTorch in the FFT form" if has_layers else "PyTorch"


def reference_of_run(run: Path, info: ClassifierInfo) -> tuple[Classifier, str]:
    return reference_classifier(network_of(open_artifact(run)), info, run)
