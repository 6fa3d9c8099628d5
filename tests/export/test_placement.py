import logging

import pytest
import torch
import torch.nn.functional as F
from torch import fft

from dgdeploy.errors import DgdeployError
from dgdeploy.export import to_onnx
from dgdeploy.runtime.backends.ort_cuda import OrtCudaBackend
from dgdeploy.runtime.build import build_engine
from tests.fft import Function, noise
from tests.hollow_cuda import ADA, on_hollow_gpus

X = noise(2, 4, 4)


def run_on_cuda(path):
    return list(OrtCudaBackend(path, ADA).run({"x": X.numpy()}))


def what_cuda_lacks(x):
    y, levels = x.tanh() * 0.9, (x.abs() * 20).int()
    angles = [fft.rfft2(x).angle(), y.atan(), y.asin(), torch.arccos(y), y.tan(), torch.atan2(x, y + 2)]
    hyperbolic = [y.sinh(), y.cosh(), y.asinh(), (y + 2).acosh(), y.atanh(), F.celu(x)]
    return [*angles, *hyperbolic, levels.argmax(1), levels.clamp(1, 5), (x > 0).repeat(1, 2, 1)]


def test_operators_that_cuda_lacks_are_rewritten_and_still_build(tmp_path, caplog):
    path = tmp_path / "model.onnx"
    report = to_onnx(Function(what_cuda_lacks), (X,), path)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(on_hollow_gpus(run_on_cuda, path)) == len(report.worst)
    pytest.importorskip("tensorrt_rtx")
    build_engine(path, path.with_suffix(".engine"), backend="tensorrt-rtx")


def test_bytes_are_compared_in_a_wider_type(tmp_path):
    def threshold(x):
        pixels = (x.clamp(-1, 1) * 100 + 100).to(torch.uint8)
        return pixels > 127, torch.maximum(pixels, pixels.flip(1))

    to_onnx(Function(threshold), (X,), tmp_path / "model.onnx")
    assert on_hollow_gpus(run_on_cuda, tmp_path / "model.onnx") == ["output_0", "output_1"]


def test_an_operator_that_stays_on_the_cpu_is_named_with_its_line(tmp_path, caplog):
    def volume(x):
        return torch.linalg.det(x)

    to_onnx(Function(volume), (X,), tmp_path / "model.onnx")
    assert "no CUDA kernel for the operator Det at " in caplog.text and "`return torch.linalg.det(x)`" in caplog.text
    with pytest.raises(DgdeployError, match="Det"):
        on_hollow_gpus(run_on_cuda, tmp_path / "model.onnx")
