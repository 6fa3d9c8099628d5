import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from dgdeploy.errors import CheckFailedError
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.artifact import open_artifact


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        ("weights.pt", "neither a run folder nor a .pt2", "torch.export.save"),
        ("nowhere", "nowhere does not exist", "dgdeploy train"),
        ("program.pt2 --input float", "are for runs", "Leave them out"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_what_can(cli, tmp_path, monkeypatch, arguments, cause, remedy):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.pt").touch()
    status, stdout, stderr = cli("export", *arguments.split(), "--out", "model.onnx")
    assert (status, stdout, (tmp_path / "model.onnx").exists()) == (2, "", False)
    assert cause in stderr
    assert remedy in stderr


def test_an_unfinished_run_takes_an_option_and_its_export_says_so(cli, tiny_run, tiny_onnx, tmp_path):
    assert open_artifact(tiny_onnx).classifier.finished
    run = tmp_path / "run"
    run.mkdir()
    shutil.copy(tiny_run / "model.safetensors", run)
    manifest = json.loads((tiny_run / "manifest.json").read_text())
    manifest["classifier"]["finished"] = False
    (run / "manifest.json").write_text(json.dumps(manifest))
    refused = cli("export", run, "--out", tmp_path / "m.onnx")
    assert (refused.status, "--allow-unfinished" in refused.stderr, list(tmp_path.iterdir())) == (2, True, [run])
    assert cli("export", run, "--out", tmp_path / "m.onnx", "--allow-unfinished").status == 0
    assert "not finished" in cli("inspect", tmp_path / "m.onnx").stdout


def test_an_older_run_is_unfinished_while_it_has_its_state(cli, tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-2/run", tmp_path / "run")
    (run / "state.safetensors").touch()
    assert "has not finished" in cli("export", run, "--out", tmp_path / "m.onnx").stderr


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_file_that_was_saved_again_takes_an_option_and_a_changed_bias_is_still_refused(
    cli, tiny_export, tiny_data, tmp_path, precision
):
    model, again = onnx.load(tiny_export(precision)), tmp_path / "again.onnx"
    model.graph.doc_string = "Saved by another tool."
    onnx.save(model, again)
    refused = cli("predict", again, tiny_data / "ink")
    assert (refused.status, refused.stdout, "--accept-changed" in refused.stderr) == (2, "", True)
    labels = [
        [prediction.label for prediction in Classifier.load(path, accept_changed=True).predict(tiny_data / "ink")]
        for path in (again, tiny_export(precision))
    ]
    assert labels[0] == labels[1]

    head = next(node for node in model.graph.node if node.op_type == "Gemm")
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == head.input[2])
    values = numpy_helper.to_array(bias)
    bias.CopyFrom(numpy_helper.from_array(values + np.array([0.1, 0, 0], values.dtype), bias.name))
    onnx.save(model, again)
    for backend in ("onnxruntime", "openvino"):
        with pytest.raises(CheckFailedError, match="changed since it was exported"):
            Classifier.load(again, backend, "cpu", accept_changed=True)
