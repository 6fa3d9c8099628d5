"""What a user would do today with the paper's FFT form, at the best settings that keep it in FP32."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgdeploy.cores import usable_cores
from dgdeploy.export.capture import quietly
from dgdeploy.nn import CCNorm, SCNorm
from dgdeploy.runtime.backends.openvino import openvino

# From normalised NCHW images to a call that gives their logits. Whatever can be done ahead is done ahead.
Peer = Callable[[np.ndarray], Callable[[], np.ndarray]]

CONTENT_SHARE = 0.5  # CCNorm's lambda


class HalfSpectrum(nn.Module):
    """A layer of DAC-SC with `rfft2`, which does half the work of the paper's `fft2`."""

    def __init__(self, layer: CCNorm | SCNorm) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, given: Tensor) -> Tensor:
        layer, x = self.layer, given.float()
        if isinstance(layer, SCNorm):
            spectrum, share = torch.fft.rfft2(x), layer.style_weight
            amplitude = share * torch.fft.rfft2(F.instance_norm(x, eps=layer.eps)).abs() + (1 - share) * spectrum.abs()
        else:
            mean = x.mean((0, 2, 3)) if self.training else layer.running_mean
            spectrum = torch.fft.rfft2(x - CONTENT_SHARE * mean[:, None, None])
            normalised = F.batch_norm(x, layer.running_mean, layer.running_var, training=self.training, eps=layer.eps)
            amplitude = torch.fft.rfft2(normalised).abs()
        restored = torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), s=x.shape[2:])
        result = restored * layer.weight[:, None, None] + layer.bias[:, None, None]
        return result.to(given.dtype) if torch.compiler.is_exporting() else _channels_last(result.to(given.dtype))


def with_rfft2(network: nn.Module) -> nn.Module:
    duplicate = copy.deepcopy(network)
    for name, layer in list(duplicate.named_modules()):
        if isinstance(layer, CCNorm | SCNorm):
            duplicate.set_submodule(name, HalfSpectrum(layer).train(layer.training))
    return duplicate


def pytorch(network: nn.Module, device: str, *, compiled: bool = False) -> Peer:
    torch.backends.cudnn.benchmark = True
    model = copy.deepcopy(network).to(device).to(memory_format=torch.channels_last)
    forward = torch.compile(model, dynamic=False, options={"freezing": True}) if compiled else model

    @torch.no_grad()
    def logits(images: Tensor) -> np.ndarray:
        return forward(images.to(device)).cpu().numpy()

    return lambda images: partial(logits, _channels_last(torch.from_numpy(images)))


def stock_export(network: nn.Module, side: int, path: Path) -> Path:
    if not path.exists():
        example, batch = torch.zeros(2, 3, side, side), ({0: "batch"},)
        with quietly():
            torch.onnx.export(network, (example,), path, input_names=["x"], dynamic_shapes=batch, verbose=False)
    return path


def in_onnxruntime(path: Path) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda images: lambda: session.run(None, {"x": images})[0]


def in_openvino(path: Path) -> Peer:
    def for_batch(images: np.ndarray) -> Callable[[], np.ndarray]:
        core = openvino.Core()
        model = core.read_model(path)
        model.reshape(list(images.shape))
        compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"})
        return lambda: compiled(images)[0]

    return for_batch


def _channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)
