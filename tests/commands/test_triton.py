"""Each configuration is read back with Triton's own protobuf."""

import json
from pathlib import Path

import onnx
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import model_config_pb2 as triton

from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.stored.engine_record import FileDigest
from dgdeploy.runtime.triton.config import DATATYPES, as_pbtxt, model_config, model_name
from tests.images import snapshot
from tests.runtime import graphs
from tests.runtime.server.serving import colour_model

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
EXPORT = FIXTURES / "int8.onnx"


@pytest.fixture
def written(cli, tmp_path):
    def write(model, *options):
        done = cli("triton", model, "--out", tmp_path / "models", "--json", *options)
        assert done.status == 0, done.stderr
        folder = Path(json.loads(done.stdout)["path"])
        config = text_format.Parse((folder / "config.pbtxt").read_text(), triton.ModelConfig())
        assert config.name == folder.name
        assert config.HasField("dynamic_batching") == (config.max_batch_size > 0)
        assert all(tensor.dims and tensor.data_type for tensor in (*config.input, *config.output))
        return folder, config, done.stderr

    return write


def engine(folder, backend):
    """A stored sidecar, made to describe other bytes: the command copies a plan and never loads it."""
    record = json.loads((FIXTURES / "int8.engine.json").read_text())
    target = {"gpu": "T4", "compute_capability": "7.5", "platform": "linux-x86_64"}
    record |= {"backend": backend, "target": target, "batch": {"min": 1, "opt": 4, "max": 8}}
    record["engine"] = FileDigest.of("m.engine", b"plan").model_dump()
    (folder / "m.engine.json").write_text(json.dumps(record))
    (folder / "m.engine").write_bytes(b"plan")
    return folder / "m.engine"


def test_a_classifier_gets_labels_batching_and_no_tf32(written):
    folder, config, _ = written(EXPORT)
    assert (config.platform, config.max_batch_size) == ("onnxruntime_onnx", 64)
    image = {"data_type": triton.TYPE_UINT8, "dims": [32, 32, 3], "format": triton.ModelInput.FORMAT_NHWC}
    assert list(config.input) == [triton.ModelInput(name="images", **image)]
    outputs = [(one.name, one.dims, one.label_filename) for one in config.output]
    assert outputs == [("logits", [3], "labels.txt"), ("features", [96], "")]
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0"})
    files = {path.relative_to(folder.parent).as_posix(): held for path, held in snapshot(folder.parent).items() if held}
    assert files.pop("int8/config.pbtxt")
    assert files == {"int8/1/model.onnx": EXPORT.read_bytes(), "int8/labels.txt": b"bars\ndiscs\nstripes\n"}


def test_each_label_keeps_to_its_line(written, tmp_path):
    folder, config, _ = written(colour_model(tmp_path / '.a "b".onnx', takes_floats=True))
    labels = (folder / "labels.txt").read_text(encoding="utf-8").splitlines()
    assert labels == ["<img src=x onerror=alert(1)>", "猫: cat", r'blue "sky"\n']
    assert (folder.name, config.input[0].format) == ("_a__b_", triton.ModelInput.FORMAT_NCHW)


def test_an_engine_keeps_its_own_batch_limit(written, tmp_path):
    folder, config, said = written(engine(tmp_path, "tensorrt"))
    assert (config.platform, config.max_batch_size, config.HasField("optimization")) == ("tensorrt_plan", 8, False)
    assert (folder / "1" / "model.plan").read_bytes() == b"plan" and (folder / "labels.txt").exists()
    assert "T4" in said


@pytest.mark.parametrize(
    ("graph", "options", "most", "dims", "words"),
    [
        ("(float[N, 6] x) => (float[N, 6] y) { y = Relu(x) }", ["--max-batch", 5], 5, [6], ""),
        ("(float[N, 6] x) => (float[N, 6] y) { y = Relu(x) }", ["--max-batch", 0], 0, [-1, 6], ""),
        ("(int64[N, T] x) => (int64[N, T] y) { y = Neg(x) }", [], 64, [-1], ""),
        ("(float[N] x) => (float[N] y) { y = Relu(x) }", [], 64, [1], ""),
        ("(float[2, 6] x) => (float[2, 6] y) { y = Relu(x) }", [], 0, [2, 6], "not a dynamic batch"),
        ("(float[N, 6] x) => (float[1, 1] y) { y = ReduceSum(x) }", [], 0, [1, 1], "axis of 'y' is not"),
        ("(float[N, 6] x) => (float[N, 6] y) { y = Softmax<axis = 0>(x) }", [], 0, [-1, 6], "the other rows"),
    ],
)
def test_requests_are_joined_only_where_rows_are_independent(written, tmp_path, graph, options, most, dims, words):
    folder, config, said = written(graphs.save(tmp_path / "m.onnx", f"model {graph}"), *options)
    (output,) = config.output
    assert (config.max_batch_size, output.dims, output.HasField("reshape")) == (most, dims, dims == [1])
    assert words in said and ("batching is off" in said) == bool(words)
    assert not (folder / "labels.txt").exists() and not output.label_filename


def test_what_triton_cannot_load_is_refused_and_nothing_is_written(cli, tmp_path):
    split = graphs.linear(tmp_path / "split.onnx")
    onnx.save(onnx.load(split), split, save_as_external_data=True, size_threshold=0)
    scalar = graphs.save(tmp_path / "s.onnx", "s (float[N] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    (tmp_path / "rtx").mkdir()
    for arguments, words in [
        ([FIXTURES / "run"], "dgdeploy export"),
        ([engine(tmp_path / "rtx", "tensorrt-rtx")], "TensorRT-RTX, whose engines Triton cannot load"),
        ([engine(tmp_path, "tensorrt"), "--max-batch", 9], "batches of up to 8"),
        ([graphs.linear(tmp_path / "fixed.onnx", batch=2), "--max-batch", 2], "cannot join requests"),
        ([split], "weights in another file"),
        ([scalar], "is a scalar"),
    ]:
        done = cli("triton", *arguments, "--out", tmp_path / "models")
        assert done.status == 2 and words in done.stderr
    assert not (tmp_path / "models").exists()


def test_replacing_needs_force_and_loses_nothing(written, cli, tmp_path, monkeypatch):
    folder, _, _ = written(EXPORT)
    written(graphs.linear(tmp_path / "neighbour.onnx"))
    assert written(EXPORT, "--force", "--max-batch", 2)[1].max_batch_size == 2
    command, before, rename = ("triton", EXPORT, "--out", folder.parent), snapshot(folder.parent), Path.rename
    assert sorted(path.name for path in folder.parent.iterdir()) == ["int8", "neighbour"]
    assert "already exists" in cli(*command).stderr
    with monkeypatch.context() as failing:
        failing.setattr(Path, "rename", lambda path, to: rename(path, "" if path.name == "new" else to))
        assert cli(*command, "--force").status == 2
    assert snapshot(folder.parent) == before
    (folder / "2").mkdir()
    assert "did not write: 2" in cli(*command, "--force").stderr and (folder / "2").exists()


@given(st.text(), st.sampled_from(list(DATATYPES)))
def test_any_name_stays_text_and_every_type_is_tritons(name, dtype):
    spec = TensorSpec(name=name, dtype=dtype, shape=(None, 2))
    text = as_pbtxt(model_config(name, "onnxruntime_onnx", [spec], [spec], 4, takes_images=False))
    config = text_format.Parse(text, triton.ModelConfig())
    assert [config.name, *(one.name for one in (*config.input, *config.output))] == [name] * 3


def test_a_run_is_named_after_its_folder(tmp_path, monkeypatch):
    (tmp_path / "pacs.v2").mkdir()
    monkeypatch.chdir(tmp_path / "pacs.v2")
    assert model_name(Path()) == "pacs.v2"
