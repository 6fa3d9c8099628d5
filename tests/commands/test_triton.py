"""Each configuration is read back with Triton's own protobuf."""

import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions
from tritonclient.grpc import model_config_pb2 as triton

from dgdeploy.files import sha256
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.backends.ort_cuda import nodes_computed_on_cpu
from dgdeploy.runtime.stored.engine_record import BatchProfile, FileDigest, PluginFile, Target, read_record
from dgdeploy.runtime.triton.config import DATATYPES, as_pbtxt, model_config, model_name
from tests.hollow_cuda import on_hollow_gpus
from tests.images import snapshot
from tests.runtime import graphs
from tests.runtime.server.serving import colour_model, pixels
from tests.runtime.simulated_machine import no_gpu

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
EXPORT = FIXTURES / "int8.onnx"


def config_in(folder):
    config = text_format.Parse((folder / "config.pbtxt").read_text(), triton.ModelConfig())
    assert config.name == folder.name
    assert all(tensor.dims and tensor.data_type for tensor in (*config.input, *config.output))
    return config


@pytest.fixture
def written(cli, tmp_path):
    """The folder that clients call, the configuration of the part that holds the model, and the messages."""

    def write(model, *options):
        done = cli("triton", model, "--out", tmp_path / "models", "--json", *options)
        assert done.status == 0, done.stderr
        folder = Path(json.loads(done.stdout)["path"])
        steps = config_in(folder).ensemble_scheduling.step
        return folder, config_in(folder.with_name(steps[0].model_name) if steps else folder), done.stderr

    return write


def answer(folder, tensors):
    """Follow an ensemble's configuration as Triton does, with a plain ONNX Runtime session for each step."""
    ensemble = config_in(folder)
    assert ensemble.platform == "ensemble" and any((folder / "1").iterdir())
    assert not ensemble.HasField("optimization") and not ensemble.instance_group  # Triton refuses both
    described = {tensor.name: (tensor.data_type, tensor.dims) for tensor in (*ensemble.input, *ensemble.output)}
    for step in ensemble.ensemble_scheduling.step:
        part = config_in(folder.with_name(step.model_name))
        assert (part.max_batch_size, step.model_version) == (ensemble.max_batch_size, -1)
        for tensor in (*part.input, *part.output):
            assert described[{**step.input_map, **step.output_map}[tensor.name]] == (tensor.data_type, tensor.dims)
        if part.platform == "onnxruntime_onnx":
            session = InferenceSession(folder.with_name(part.name) / "1/model.onnx", providers=["CPUExecutionProvider"])
            feeds = {name: tensors[source] for name, source in step.input_map.items()}
            tensors = tensors | dict(zip(step.output_map.values(), session.run([*step.output_map], feeds), strict=True))
    return tensors


def engine(folder, backend, **fields):
    """A stored sidecar, made to describe other bytes: the command copies a plan and never loads it."""
    target = Target(gpu="T4", compute_capability="7.5", platform="linux-x86_64")
    fields |= {"backend": backend, "target": target, "batch": BatchProfile(min=1, opt=4, max=8)}
    fields["engine"] = FileDigest.of("m.engine", b"plan")
    (folder / "m.engine.json").write_text(
        read_record(FIXTURES / "int8.engine").model_copy(update=fields).model_dump_json()
    )
    (folder / "m.engine").write_bytes(b"plan")
    return folder / "m.engine"


def test_a_classifier_gets_labels_batching_and_no_tf32(written):
    folder, config, _ = written(EXPORT)
    assert (config.platform, config.max_batch_size) == ("onnxruntime_onnx", 64)
    image = {"data_type": triton.TYPE_UINT8, "dims": [32, 32, 3], "format": triton.ModelInput.FORMAT_NHWC}
    assert list(config.input) == [triton.ModelInput(name="images", **image)]
    outputs = [(one.name, one.dims, one.label_filename) for one in config_in(folder).output]
    assert outputs == [("logits", [3], "labels.txt"), ("features", [96], ""), ("probabilities", [3], "labels.txt")]
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"})
    assert config.HasField("dynamic_batching") and not config.parameters  # any would bring the exhaustive search back
    assert (folder.with_name("int8.network") / "1/model.onnx").read_bytes() == EXPORT.read_bytes()
    assert (folder / "labels.txt").read_bytes() == b"bars\ndiscs\nstripes\n"


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize("temperature", [None, 0.3])
def test_clients_get_the_confidences_that_predict_gives(written, tmp_path, activation, temperature):
    model = graphs.edit_manifest(
        colour_model(tmp_path / "m.onnx"), "classifier", activation=activation, temperature=temperature
    )
    images = pixels((200, 30, 90), (0, 255, 10))
    with Classifier.load(model, device="cpu") as classifier:
        expected = classifier.scores(classifier.run(images))
    answered = answer(written(model)[0], {"images": images})
    for name in ("probabilities", "logits", "features"):
        np.testing.assert_allclose(answered[name], [getattr(row, name) for row in expected], rtol=1e-5)


def test_an_engines_clients_get_them_too(written, tmp_path):
    logits = np.array([[2, -1, 0.5]], np.float32)
    with Classifier.load(EXPORT, device="cpu") as classifier:
        assert classifier.info.temperature not in (None, 1)
        (expected,) = classifier.scores({"logits": logits, "features": logits})
    answered = answer(written(engine(tmp_path, "tensorrt"))[0], {"logits": logits})
    np.testing.assert_allclose(answered["probabilities"][0], expected.probabilities, rtol=1e-5)


def nodes_off_cuda(model, level, cuda_options, folder):
    """With the session that Triton's ONNX Runtime backend makes from a configuration."""
    options = SessionOptions()
    levels = {0: GraphOptimizationLevel.ORT_ENABLE_ALL, 2: GraphOptimizationLevel.ORT_DISABLE_ALL}
    options.graph_optimization_level = levels[level]
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = InferenceSession(model, options, providers=[("CUDAExecutionProvider", cuda_options)])
    assert cuda_options.items() <= session.get_provider_options()["CUDAExecutionProvider"].items()
    session.run(None, {"images": np.zeros((2, 32, 32, 3), np.uint8)})
    return nodes_computed_on_cpu(json.loads(Path(session.end_profiling()).read_bytes()))


def test_an_int8_file_is_placed_wholly_on_cuda(written, tmp_path):
    optimization = written(EXPORT)[1].optimization
    cuda_options = dict(optimization.execution_accelerators.gpu_execution_accelerator[0].parameters)
    assert not on_hollow_gpus(nodes_off_cuda, EXPORT, optimization.graph.level, cuda_options, tmp_path)
    assert on_hollow_gpus(nodes_off_cuda, EXPORT, 0, cuda_options, tmp_path)


def test_each_label_keeps_to_its_line(written, tmp_path):
    folder, config, _ = written(colour_model(tmp_path / '.a "b".onnx', takes_floats=True))
    labels = (folder / "labels.txt").read_text(encoding="utf-8").splitlines()
    assert labels == ["<img src=x onerror=alert(1)>", "猫: cat", r'blue "sky"\n']
    assert (folder.name, config.input[0].format) == ("_a__b_", triton.ModelInput.FORMAT_NCHW)


def test_an_engine_keeps_its_own_batch_limit(written, tmp_path):
    folder, config, said = written(engine(tmp_path, "tensorrt"))
    assert (config.platform, config.max_batch_size, config.HasField("optimization")) == ("tensorrt_plan", 8, False)
    assert (folder.with_name("m.network") / "1/model.plan").read_bytes() == b"plan" and (folder / "labels.txt").exists()
    assert "T4" in said


def test_an_engines_compiled_plugin_goes_with_it_and_one_in_python_is_refused(cli, tmp_path):
    def write(name):
        plugin = PluginFile(name=name, sha256=sha256(b"code"))
        path = engine(tmp_path, "tensorrt", plugins=[plugin])
        plugin.beside(path).write_bytes(b"code")
        return cli("triton", path, "--out", tmp_path / "my models", "--force")

    assert "written in Python" in write("fft.py").stderr
    write("old.so")
    option = shlex.split(write("fft.so").stdout.partition("Serve it: ")[2])[-1]
    assert Path(option.removeprefix("--backend-config=tensorrt,plugins=")).read_bytes() == b"code"


def test_an_engine_that_cannot_be_tried_here_is_batched_only_if_asked(written, tmp_path):
    path = engine(tmp_path, "tensorrt", manifest=None)
    with no_gpu():
        _, config, said = written(path)
        assert not config.max_batch_size and "could not be tried" in said
        assert written(path, "--force", "--max-batch", 4)[1].HasField("dynamic_batching")


def test_no_request_can_leave_the_range_that_the_export_holds_for(written, cli, tmp_path):
    def limited(**limits):
        return graphs.edit_manifest(graphs.with_probe(graphs.linear(tmp_path / "m.onnx")), "export", **limits)

    for options, joins in (([], True), (["--max-batch", 0, "--force"], False)):
        _, config, _ = written(limited(max_batch=5), *options)
        assert (config.max_batch_size, config.HasField("dynamic_batching")) == (5, joins)
    command = "--out", tmp_path / "other"
    assert "only for batches of 1 to 5" in cli("triton", limited(max_batch=5), *command, "--max-batch", 6).stderr
    assert "cannot be made to refuse" in cli("triton", limited(min_batch=2), *command).stderr
    assert not (tmp_path / "other").exists()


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
    assert config.HasField("dynamic_batching") == (most > 0)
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
    assert sorted(path.name for path in folder.parent.iterdir()) == [
        "int8",
        "int8.confidence",
        "int8.network",
        "neighbour",
    ]
    assert "already exists" in cli(*command).stderr
    for side, name in itertools.product(("new", "models"), ("int8", "int8.confidence", "int8.network")):

        def fail_once(path, to, failing=(side, name)):
            return rename(path, "" if path.parts[-2:] == failing else to)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", fail_once)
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
