import pytest
import torch
from torch import fft

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.parity.tensors import compare_tensors
from dgdeploy.export.tensor import to_onnx
from dgdeploy.manifest import TensorSpec
from dgdeploy.nn import PCNorm
from dgdeploy.runtime import Session
from dgdeploy.runtime.backends.pytorch.backend import TorchBackend
from tests.fft import Function, noise


def session(function, shape=(None, 8), name="x"):
    spec = TensorSpec(name=name, dtype="float32", shape=shape)
    return Session(TorchBackend(Function(lambda x: (function(x),)), [spec], ["output"]))


def test_equal_models_pass_at_several_batch_sizes_whatever_their_names():
    report = compare_tensors(session(torch.sin), session(torch.sin, name="signal"))
    assert (report.passed, report.max_error, report.batch_sizes, report.data) == (True, 0, [1, 2, 3], "generated")


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (lambda x: x * 1.0003, "off by 3.0e-04"),
        (lambda x: x * torch.nan, "not finite"),
        (lambda x: x[:, :1], "has the shape"),
        (lambda x: x[:1].expand_as(x), "at a batch of 2"),
    ],
)
def test_a_miss_is_explained(candidate, message):
    assert message in compare_tensors(session(lambda x: x), session(candidate)).why


def test_matching_nans_do_not_pass():
    assert "in the reference itself" in compare_tensors(session(torch.log), session(torch.log)).why


def test_models_with_different_inputs_are_refused():
    with pytest.raises(DgdeployError, match="different inputs"):
        compare_tensors(session(torch.sin), session(torch.sin, (None, 9)))


def phases(nudge):
    return session(lambda x: (fft.rfft(x - 1) + nudge * 1j).angle())


def test_a_phase_on_the_cut_is_a_tie_and_one_beside_it_is_a_fault():
    tie = compare_tensors(phases(-1e-7), phases(1e-7))
    assert tie.passed and tie.max_error < 1e-4 and "pi or -pi" in tie.ties[0]
    fault = compare_tensors(phases(-3e-4), phases(3e-4))
    assert not fault.passed and not fault.ties


def test_a_tie_does_not_excuse_another_error():
    wrong = session(lambda x: (fft.rfft(x - 1) + 1e-7j).angle() * 1.001)
    assert not compare_tensors(phases(-1e-7), wrong).passed


@pytest.mark.parametrize("form", ["closed", "fft"])
def test_a_dac_sign_at_zero_is_a_tie(form):
    layer = PCNorm(2, form=form).eval()
    layer.running_mean.fill_(1)

    def with_first_mean(mean):
        shift = torch.tensor([mean, 1.0]).view(2, 1, 1)
        return session(lambda x: layer(x - x.mean((2, 3), keepdim=True) + shift), (None, 2, 4, 4))

    tie = compare_tensors(with_first_mean(-3e-7), with_first_mean(3e-7))
    assert tie.passed and tie.ties
    assert not compare_tensors(with_first_mean(-3e-5), with_first_mean(3e-5)).passed


def test_the_phases_of_a_reflected_first_frame_are_shown_to_be_ties(tmp_path):
    """Reflection makes that frame symmetric, so its whole spectrum is real but for rounding."""
    window = torch.hann_window(64)
    model = Function(lambda x: torch.stft(x, 64, 16, window=window, return_complex=True).angle())
    report = to_onnx(model, (noise(2, 100),), tmp_path / "phases.onnx")
    assert report.ties and report.max_error < 1e-4
