"""The check on constant, silent, loud and quiet inputs refuses wrong graphs, and no correct model."""

import pytest
import torch
import torch.nn.functional as F
from torch import fft

from dgdeploy.errors import CheckFailedError
from dgdeploy.export import to_onnx
from dgdeploy.export.rewriting import elementary, spectra
from tests.fft import Function, noise

X = noise(2, 16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_each_kind_of_input_finds_the_fault_that_it_is_for(path, monkeypatch):
    monkeypatch.setattr(
        spectra, "transform_without_noise", lambda x, transform, lowering, _: lowering.transform(x, transform)
    )
    monkeypatch.setitem(elementary.BINARY, "hypot", lambda x, y: (x * x + y * y) / (x * x + y * y).sqrt())
    monkeypatch.setitem(elementary.BINARY, "logaddexp", lambda x, y: (x.exp() + y.exp()).log())
    monkeypatch.setitem(elementary.UNARY, "log1p", lambda x: (x + 1).log())
    model = Function(lambda x: [fft.rfft(x).sgn(), x.hypot(x), x.logaddexp(-x), (x * x).log1p()])
    with pytest.raises(CheckFailedError) as raised:
        to_onnx(model, (X,), path)
    for index, case in enumerate(["constant", "silent", "loud", "quiet"]):
        raised.match(f"'output_{index}' [^;]* on a {case} input")
    assert not list(path.parent.iterdir())


def test_what_is_noise_or_undefined_in_pytorch_is_not_compared(path):
    def ill_conditioned(x):
        size = fft.rfft(x[:, :14]).abs()
        standardised = (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-9)
        signed_zeros = (fft.rfft(x) * (-1 + 2j)).angle()
        return (
            size.log(),
            size.topk(3).indices,
            (x / x.sum(1, keepdim=True)).argmax(1),
            standardised,
            signed_zeros,
            x.exp(),
            (x.sum(1) - 9).sigmoid(),
        )

    report = to_onnx(Function(ill_conditioned), (X,), path)
    assert report.edge_cases == ["constant", "silent", "loud", "quiet"]


def test_fp16_is_not_held_to_a_range_that_it_lacks(path):
    report = to_onnx(torch.nn.Linear(16, 4, bias=False), (X * 500,), path, precision="fp16")
    assert report.edge_cases == ["constant", "silent"]


def test_a_miss_is_met_with_more_exact_operators(path):
    def demanding(x):
        return F.layer_norm(fft.rfft(x)[:, 1:].abs(), (8,), eps=1e-14), (fft.rfft(x) * 1e17).abs()

    assert to_onnx(Function(demanding), (X,), path).edge_cases == ["constant", "silent", "loud", "quiet"]


def test_state_outside_the_model_fails_the_second_call(path):
    calls = []

    def counting(x):
        calls.append(None)
        return x + len(calls)

    with pytest.raises(CheckFailedError, match="on a second call"):
        to_onnx(Function(counting), (X,), path, dynamic_batch=False)


def test_the_models_own_checks_are_listed_and_respected(path):
    def careful(x):
        assert x.abs().max() < 100
        torch._assert_async(x.isfinite().all())
        if x.std() == 0:
            raise ValueError("flat")
        assert torch.ones(2).sum() == 2
        return x * 2

    report = to_onnx(Function(careful), (X,), path)
    assert [check.partition(" (")[2] for check in report.skipped_checks] == [
        "`assert x.abs().max() < 100`)",
        "`if x.std() == 0:`)",
        "`torch._assert_async(x.isfinite().all())`)",
    ]
    assert report.edge_cases == ["quiet"]
