import logging
import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import fft, nn

from dgdeploy.errors import DgdeployError
from dgdeploy.export.tensor import export_program, to_onnx
from dgdeploy.runtime import Session
from dgdeploy.runtime.build import build_engine
from tests.fft import Function, assert_close, noise

X = noise(2, 3, 8, 8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, **feeds):
    with Session.load(path, device="cpu") as session:
        return session.run({name: tensor.numpy() for name, tensor in feeds.items()})


class Together(nn.Module):
    def __init__(self, models):
        super().__init__()
        self.models = nn.ModuleList(models)

    def forward(self, *inputs):
        return [model(x) for model, x in zip(self.models, inputs, strict=True)]


@pytest.mark.parametrize("lowering", ["matmul", "custom-op", "native"])
def test_published_kinds_of_model_export_and_build(lowering, path):
    if "DGDEPLOY_TEST_DATA" not in os.environ:
        pytest.skip("set DGDEPLOY_TEST_DATA to a folder that has cases/fft_models.py beside it")
    torch.manual_seed(0)
    cases = runpy.run_path(str(Path(os.environ["DGDEPLOY_TEST_DATA"]).parent / "cases/fft_models.py"))["CASES"]
    models, shapes = zip(*cases.values(), strict=True)
    report = to_onnx(Together(models), [noise(*shape) for shape in shapes], path, lowering)
    assert len(report.worst) == len(cases) and report.max_error < 1e-4
    if lowering != "native":
        pytest.importorskip("tensorrt_rtx")
        build_engine(path, path.with_suffix(".engine"), backend="tensorrt-rtx")
        assert path.with_suffix(".engine").stat().st_size


@pytest.mark.parametrize("options", [{}, {"factorization": "tucker", "rank": 0.5, "implementation": "factorized"}])
def test_an_fno_from_neuraloperator_exports_unchanged(options, path):
    models = pytest.importorskip("neuralop.models")
    model = models.FNO(n_modes=(8, 6), in_channels=3, out_channels=1, hidden_channels=8, n_layers=2, **options)
    x = noise(5, 3, 20, 16)
    to_onnx(model, (x[:1],), path)
    assert_close(run(path, x=x)["output"], model.eval()(x))


def test_several_inputs_and_outputs_from_a_batch_of_one(path):
    class Several(nn.Module):
        def forward(self, Signal, spectrum, gain, length):
            return {"filtered": fft.irfft(fft.rfft(Signal) * gain, n=length), "product": fft.rfft(Signal) * spectrum}

    signal, spectrum, gain = noise(4, 8), noise(4, 5, dtype=torch.cfloat), noise(5)
    report = to_onnx(Several(), (signal[:1], spectrum[:1], gain, 9), path)
    assert report.batch_sizes == [1, 2, 3]
    outputs = run(path, Signal=signal, spectrum=torch.view_as_real(spectrum), gain=gain)
    for name, expected in zip(["output_0", "output_1"], Several()(signal, spectrum, gain, 9).values(), strict=True):
        assert_close(outputs[name], expected)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
def test_the_callers_module_and_examples_are_left_as_they_were(path):
    layers = [Function(lambda x: x.mul_(2)), nn.utils.weight_norm(nn.Conv2d(3, 3, 1)), nn.BatchNorm2d(3), nn.Dropout()]
    model, x = nn.Sequential(*layers), X.clone()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    to_onnx(model, (x,), path)
    assert model.training and torch.equal(x, X)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


class ComplexProduct(nn.Module):
    def forward(self, x):
        return torch.linalg.inv(fft.fft2(x)).abs()


class Eigenvalues(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(fft.fft2(x).real)


@pytest.mark.parametrize(("model", "name"), [(ComplexProduct(), "linalg_inv"), (Eigenvalues(), "linalg_eig")])
def test_an_operator_without_a_lowering_is_named_with_its_line(model, name, path):
    with pytest.raises(DgdeployError, match=rf"{name}.* at .*test_tensor.py:\d+ \(`return torch.linalg"):
        to_onnx(model, (X,), path)
    assert not list(path.parent.iterdir())


def test_a_transform_of_the_batch_axis_needs_a_fixed_batch(path):
    model = Function(lambda x: fft.fftn(x).abs())
    with pytest.raises(DgdeployError, match=r"static.*fixed batch|static.*dynamic_batch=False"):
        to_onnx(model, (X,), path)
    to_onnx(model, (X,), path, dynamic_batch=False)
    assert_close(run(path, x=X)["output"], model(X))


@pytest.mark.parametrize("batch", [None, 2])
def test_a_program_keeps_its_batch_and_parity_takes_it(batch, path, cli, caplog):
    def low_modes(x):
        kept = torch.zeros(x.shape[0], 3, 8, 5, dtype=torch.cfloat)
        kept[..., :2, :2] = fft.rfft2(x)[..., :2, :2] * 1j
        return fft.irfft2(kept)

    shapes = None if batch else ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(Function(low_modes), (X,), dynamic_shapes=shapes), path.with_suffix(".pt2"))
    with caplog.at_level(logging.INFO, "dgdeploy"):
        export_program(path.with_suffix(".pt2"), path)
    assert ("The batch is fixed" in caplog.text) == bool(batch)
    assert Session.load(path, device="cpu").inputs[0].shape == (batch, 3, 8, 8)
    assert cli("parity", path.with_suffix(".pt2"), path, "--device", "cpu").status == 0


def test_fp16_keeps_a_spectrum_that_would_overflow_in_fp32(path):
    torch.manual_seed(0)
    model = nn.Sequential(Function(lambda x: fft.irfft2(fft.rfft2(x) * 0.5)), nn.Conv2d(2, 2, 3))
    x = noise(2, 2, 56, 56) + 25
    assert fft.rfft2(x).abs().max() > np.finfo(np.float16).max
    assert to_onnx(model, (x,), path, precision="fp16").precision == "fp16"
    types = {len(tensor.dims): tensor.data_type for tensor in onnx.load(path).graph.initializer}
    assert (types[2], types[4]) == (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)  # matrices, then the kernel


def test_fp16_takes_an_unscaled_inverse_of_a_signal_for_a_spectrum(path):
    model, x = nn.Sequential(Function(fft.hfft2), nn.Conv2d(2, 2, 3)), noise(2, 2, 56, 56) + 25
    assert fft.hfft2(x).max() > np.finfo(np.float16).max
    to_onnx(model, (x,), path, precision="fp16")
    assert_close(run(path, input=x)["output"], model(x))


@pytest.mark.parametrize(
    ("model", "examples", "message"),
    [
        (fft.rfft, (X,), "Wrap it"),
        (nn.ReLU(), (X.numpy(),), "no tensor"),
        (nn.ReLU(), (X, X), "do not fit"),
        (nn.Linear(3, 3), (X,), "cannot trace"),
        (nn.ReLU(), (X * torch.nan,), "NaN"),
        (nn.ReLU(), (X.bfloat16(),), "BF16"),
    ],
)
def test_bad_requests_are_explained(model, examples, message, path):
    with pytest.raises(DgdeployError, match=message):
        to_onnx(model, examples, path)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*deprecated")
def test_torchscript_is_refused(path):
    with pytest.raises(DgdeployError, match="TorchScript"):
        to_onnx(torch.jit.script(nn.Linear(8, 2)), (X,), path)


def test_an_input_that_only_looks_batched_stays_fixed(path):
    class Mix(nn.Module):
        def forward(self, x, weights):
            return fft.rfft(x).abs()[..., :2] @ weights

    to_onnx(Mix(), (X, noise(2, 4)), path)
    assert [spec.shape for spec in Session.load(path, device="cpu").inputs] == [(None, 3, 8, 8), (2, 4)]
