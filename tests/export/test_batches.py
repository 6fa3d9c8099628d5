import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dgdeploy.errors import DgdeployError
from dgdeploy.export import to_onnx
from dgdeploy.export.batches import BatchRange, batch_range, stored_conditions, traced_conditions
from dgdeploy.export.capture import trace
from dgdeploy.export.translate import translate
from dgdeploy.runtime import Session
from tests.fft import Function, assert_close, noise


def doubled_if(condition):
    return Function(lambda x: x * 2 if condition(x.shape[0]) else x + 1)


def test_a_batch_beyond_a_branch_is_refused(tmp_path):
    model, x = doubled_if(lambda n: n > 300), noise(301, 4)
    to_onnx(model, (x[:2],), tmp_path / "model.onnx")
    with Session.load(tmp_path / "model.onnx", device="cpu") as session:
        assert_close(session.run({"x": x[:300].numpy()})["output"], model(x[:300]))
        with pytest.raises(DgdeployError, match="at most 300"):
            session.run({"x": x.numpy()})


@pytest.mark.parametrize(
    ("model", "example", "least", "greatest"),
    [
        (doubled_if(lambda n: n > 4), 1, 1, 4),
        (doubled_if(lambda n: n > 16), 20, 17, None),
        (doubled_if(lambda n: n % 16 == 0), 2, 1, 15),
        (doubled_if(lambda n: n == 1), 2, 2, None),
        (Function(lambda x: torch.cat([rows - rows.mean(0) for rows in x.split(256)])), 2, 1, 256),
        (Function(lambda x: (torch._check(x.shape[0] <= 40), x * 2)[1]), 2, 1, 40),
        (Function(lambda x: x[1:] - x[:-1]), 2, 1, None),
        (Function(lambda x: x + torch.fft.fft(x[:4], dim=0).abs().sum(0)), 6, 4, None),
    ],
)
def test_the_range_holds_the_examples(model, example, least, greatest, tmp_path):
    to_onnx(model, (noise(example, 4),), tmp_path / "model.onnx")
    export = Session.load(tmp_path / "model.onnx", device="cpu").manifest.export
    assert (export.min_batch, export.max_batch) == (least, greatest)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x[:8].mean(0),
        lambda x: x - x[:16, :1].sum(0) / x[:16].shape[0],
        lambda x: x - torch.fft.irfft(torch.fft.rfft(x)[-8:].mean(0)),
        lambda x: x.T[..., :8].mean(1) + x,
    ],
)
def test_a_slice_that_is_longer_than_the_examples_holds_at_every_size(function, tmp_path):
    to_onnx(Function(function), (noise(2, 4),), tmp_path / "model.onnx")
    export = Session.load(tmp_path / "model.onnx", device="cpu").manifest.export
    assert (export.min_batch, export.max_batch) == (1, None)
    plain = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for x in (noise(size, 4) for size in (1, 2, 8, 9, 20)):
        assert_close(plain.run(None, {"x": x.numpy()})[0], function(x))


@pytest.mark.parametrize(("condition", "example"), [(lambda n: n % 2 == 0, 2), (lambda n: n == 1, 1)])
def test_a_condition_that_leaves_no_range_is_refused(condition, example):
    with pytest.raises(DgdeployError, match=r"depends on the size of its batch.*dynamic_batch=False"):
        translate(doubled_if(condition), (noise(example, 4),), lowering="auto")


def test_a_saved_program_keeps_a_guard_that_is_no_bound(tmp_path):
    program = trace(doubled_if(lambda n: n == 64), (noise(2, 4),), [True])
    torch.export.save(program, tmp_path / "model.pt2")
    assert batch_range(stored_conditions(torch.export.load(tmp_path / "model.pt2")), 2) == BatchRange(1, 63)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(limit=st.integers(100, 10**8), row=st.integers(1, 7))
def test_a_limit_on_elements_gives_the_exact_end(limit, row):
    program = trace(doubled_if(lambda n: n * row > limit + 0.5), (noise(2, 4),), [True])
    assert batch_range(traced_conditions(program), 2) == BatchRange(1, limit // row)


@pytest.mark.parametrize("count", [lambda x: torch.ones(x.shape[0]).sum(), lambda x: torch.tensor(x.shape[0])])
def test_a_branch_on_a_tensor_that_counts_the_batch_is_not_frozen(tmp_path, count):
    model, large = Function(lambda x: x * 2 if count(x) > 256 else x + 1), torch.ones(300, 4)
    with pytest.raises(DgdeployError):
        to_onnx(model, (torch.ones(2, 4),), tmp_path / "m.onnx")
        Session.load(tmp_path / "m.onnx", device="cpu").run({"x": large.numpy()})
