import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.data.patterns import generated_images
from dgdeploy.errors import DgdeployError
from dgdeploy.runtime import Session
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends import Registration
from tests.runtime import graphs
from tests.runtime.graphs import assert_linear, rows
from tests.runtime.simulated_machine import H100, machine, no_gpu

TWO_INPUTS = "g (float[N, 6] a, float[M, 6] b, float gain) => (float[N, 6] y) { sum = Add(a, b) y = Mul(sum, gain) }"


def load(path, max_batch=None):
    session = Session.load(path, device="cpu")
    session.backend.max_batch = max_batch
    return session


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        (rows(2), "must map input names to arrays"),
        ({}, "takes 'x', and was given nothing"),
        ({"x": rows(2), "mask": rows(2)}, "takes 'x', and was given 'x', 'mask'"),
        ({"x": rows(2).astype(np.float64)}, "is float64, and the model takes float32"),
        ({"x": rows(2).astype(">f4")}, "is >f4, and the model takes float32"),
        ({"x": rows(2).astype(np.complex64)}, "last axis of 2"),
        ({"x": rows(2)[0]}, r"shape \(6,\), and the model takes \(N, 6\)"),
        ({"x": rows(2).T}, r"shape \(6, 2\), and the model takes \(N, 6\)"),
        ({"x": rows(0)}, "is empty"),
    ],
)
def test_bad_feeds_are_refused(linear_onnx, feeds, cause):
    with pytest.raises(DgdeployError, match=cause):
        load(linear_onnx).run(feeds)


@given(size=st.integers(1, 40), limit=st.integers(1, 12))
def test_a_batch_is_split_to_fit_and_joined_in_order(linear_onnx, size, limit):
    session, seen = load(linear_onnx, limit), []
    session.run({"x": rows(limit + 1)})  # the first split is preceded by a trial of the rows
    run = session.backend.run
    session.backend.run = lambda feeds: seen.append(len(feeds["x"])) or run(feeds)
    assert_linear(session.run({"x": rows(size)}), rows(size))
    assert (sum(seen), max(seen), len(seen)) == (size, min(size, limit), -(-size // limit))


def test_an_input_without_a_batch_goes_whole_to_each_part(tmp_path):
    session = load(graphs.save(tmp_path / "two.onnx", TWO_INPUTS), max_batch=2)
    feeds = {"a": rows(5), "b": rows(5, 1), "gain": np.float32(3)}
    np.testing.assert_array_equal(session.run(feeds)["y"], (feeds["a"] + feeds["b"]) * 3)
    with pytest.raises(DgdeployError, match="'a' has 5, 'b' has 1"):
        session.run(feeds | {"b": rows(1)})


def test_outputs_that_are_not_one_row_per_input_are_not_joined(tmp_path):
    session = load(graphs.save(tmp_path / "sum.onnx", "g (float[N, 6] x) => (float[1, 1] y) { y = ReduceSum(x) }"), 4)
    assert session.run({"x": np.ones((4, 6), np.float32)})["y"] == 24
    with pytest.raises(DgdeployError, match="'y' is not one row per input row"):
        session.run({"x": rows(5)})


def test_a_failure_inside_the_backend_is_one_line(tmp_path, capfd):
    session = load(graphs.save(tmp_path / "two.onnx", TWO_INPUTS))
    with pytest.raises(DgdeployError, match=r"onnxruntime failed to run .*two\.onnx") as failure:
        session.run({"a": rows(5), "b": rows(3), "gain": np.float32(3)})
    assert "\n" not in str(failure.value)
    assert "onnxruntime:" not in capfd.readouterr().err


def test_auto_says_what_it_chose_and_takes_the_first_installed_backend(linear_onnx, caplog, monkeypatch):
    log = logging.getLogger("dgdeploy.runtime.session")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    with no_gpu(), caplog.at_level(logging.INFO, log.name):
        Session.load(linear_onnx)
    assert "with onnxruntime on cpu" in caplog.text
    monkeypatch.setattr(Registration, "installed", property(lambda entry: False))
    with pytest.raises(DgdeployError, match="pip install onnxruntime"):
        Session.load(linear_onnx, device="cpu")
    pytest.importorskip("dgdeploy.runtime.backends.openvino")
    monkeypatch.setattr(Registration, "installed", property(lambda entry: entry.library == "openvino"))
    with no_gpu():
        assert Session.load(linear_onnx).backend.name == "openvino"
    with machine(H100), pytest.raises(DgdeployError, match="pip install"):  # OpenVINO would leave the GPU idle
        Session.load(linear_onnx)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "onnxruntme"}, "Did you mean 'onnxruntime'"),
        ({"backend": "tensorrt"}, "Build one first: dgdeploy build"),
        ({"backend": "torch"}, "Pass --backend onnxruntime"),
        ({"half": True}, "precision in its graph"),
    ],
)
def test_what_was_asked_for_is_never_substituted(linear_onnx, options, cause):
    with pytest.raises(DgdeployError, match=cause):
        Session.load(linear_onnx, **options)


def test_running_an_onnx_file_imports_neither_torch_nor_onnx(linear_onnx):
    script = (
        "import sys, numpy; from dgdeploy.runtime import Session\n"
        "Session.load(sys.argv[1], device='cpu').run({'x': numpy.ones((1, 6), 'f')})\n"
        "print({'torch', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, linear_onnx], text=True) == "{'onnxruntime'}\n"


def test_a_classifiers_large_batch_is_split_on_a_cpu_and_keeps_its_order(tiny_onnx, monkeypatch):
    feeds = {"images": np.stack(generated_images(7, 32, 32))}
    whole = Session.load(tiny_onnx, device="cpu").run(feeds)
    monkeypatch.setattr("dgdeploy.runtime.session.PIXELS_PER_CORE", 1)
    split = Session.load(tiny_onnx, device="cpu")
    assert split.pass_size == 1
    np.testing.assert_allclose(split.run(feeds)["logits"], whole["logits"], atol=1e-5)


def test_a_file_that_is_replaced_as_it_loads_does_not_run_under_the_old_manifest(tmp_path):
    opened = open_artifact(graphs.with_probe(graphs.linear(tmp_path / "model.onnx")))
    graphs.linear(opened.path, weights=-graphs.WEIGHTS)
    with pytest.raises(DgdeployError, match="changed while it was being read"):
        Session.of(opened, "auto", "cpu")


@pytest.mark.parametrize(("size", "bound"), [(2, "at least 3"), (6, "at most 5")])
def test_a_batch_outside_the_stored_range_is_refused(linear_onnx, size, bound):
    artifact = open_artifact(linear_onnx)
    export = artifact.manifest.export.model_copy(update={"min_batch": 3, "max_batch": 5})
    narrowed = replace(artifact, manifest=artifact.manifest.model_copy(update={"export": export}))
    with Session.of(narrowed, "auto", "cpu") as session:
        for inside in (rows(3), rows(5)):
            assert_linear(session.run({"x": inside}), inside)
        with pytest.raises(DgdeployError, match=f"has {size} rows.*only for {bound}"):
            session.run({"x": graphs.rows(size)})


def test_a_batch_whose_rows_depend_on_one_another_is_not_split(tmp_path):
    text = "g (float[N, 6] x) => (float[N, 6] y) { y = Softmax<axis = 0>(x) }"
    with Session.load(graphs.save(tmp_path / "m.onnx", text), device="cpu") as session:
        session.backend.max_batch = 4
        np.testing.assert_allclose(session.run({"x": graphs.rows(4)})["y"].sum(0), 1, rtol=1e-5)
        with pytest.raises(DgdeployError, match="must be split to fit, and one row of 'y' depends on the other rows"):
            session.run({"x": graphs.rows(5)})
