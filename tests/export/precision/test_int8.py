import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from dgdeploy.data.patterns import generated_images
from dgdeploy.export import Preprocessing, export_classifier
from dgdeploy.export.precision.calibration import LEVELS, calibrate
from dgdeploy.export.precision.qdq import Plan
from dgdeploy.nn import create_model
from dgdeploy.runtime import Session
from dgdeploy.runtime.artifact import open_artifact
from dgdeploy.runtime.backends.ort import int8_sums_overflow
from dgdeploy.runtime.graph.cpu import fit_to_cpu
from dgdeploy.runtime.graph.int8 import fit_to_gpu
from tests.fft import graph_of, noise

HALF = onnx.TensorProto.FLOAT16
SIZE = Preprocessing(height=32, width=32, mean=(0.5,) * 3, std=(0.25,) * 3)


def test_the_pairs_are_as_tensorrt_requires(tiny_export):
    model = onnx.load(tiny_export("int8"))
    onnx.checker.check_model(model, full_check=True)
    fit_to_gpu(model)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    restorers = {node.output[0]: node for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for node in restorers.values():
        assert constants[node.input[2]].dtype == np.int8
        assert not constants[node.input[2]].any()
        assert (constants[node.input[1]] > 0).all()
    quantised = [node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in restorers]
    assert quantised
    for node in quantised:
        levels, scales, _ = (constants[name] for name in restorers[node.input[1]].input)
        assert (len(scales), node.input[0] in restorers, constants[node.input[2]].dtype) == (
            len(levels),
            True,
            np.float32,
        )
    inputs_of_relus = {node.input[0] for node in model.graph.node if node.op_type == "Relu"}
    assert not inputs_of_relus & restorers.keys()


def assert_plain_session_agrees(path):
    feeds = {"images": np.stack(generated_images(256, 32, 32))}
    plain = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(["logits"], feeds)[0]
    with Session.load(path, device="cpu") as session:
        ours = session.run(feeds)["logits"]
    np.testing.assert_allclose(ours, plain, rtol=0, atol=1e-5)  # only the head, in float, sums in another order


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[2] / "fixtures").glob("format-*")), ids=lambda path: path.name
)
def test_a_stored_export_gives_what_a_plain_session_does(folder):
    if int8_sums_overflow() and not open_artifact(folder / "int8.onnx").manifest.export.checked_as_written:
        pytest.skip("a plain session overflows on this processor with an older export")
    assert_plain_session_agrees(folder / "int8.onnx")


def test_no_two_products_overflow_16_bits(tiny_export):
    weights = [t for t in onnx.load(tiny_export("int8")).graph.initializer if t.name.endswith(".levels")]
    assert 2**14 < 2 * 255 * max(int(np.abs(numpy_helper.to_array(tensor)).max()) for tensor in weights) < 2**15


def test_the_cpu_form_runs_in_integers_and_computes_the_same(tiny_export, tmp_path):
    path = tiny_export("int8")
    assert open_artifact(path).manifest.export.cpu_edits
    assert_plain_session_agrees(path)
    stored, fitted = onnx.load(path), onnx.load(path)
    fit_to_cpu(fitted, "int8")
    recording = onnxruntime.SessionOptions()
    recording.optimized_model_filepath, recording.log_severity_level = str(tmp_path / "optimised.onnx"), 3
    onnxruntime.InferenceSession(fitted.SerializeToString(), recording, ["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    convolutions = sum(node.op_type == "Conv" for node in stored.graph.node)
    assert operators.count("QLinearConv") >= convolutions - len(open_artifact(path).manifest.export.float_layers)


def test_a_rare_outlier_does_not_set_the_range():
    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]> g (float[N, 4] x) => (float[N, 4] y) { y = Abs(x) }'
    )
    values = np.random.default_rng(0).normal(size=(2_000_000, 4)).astype(np.float32)
    values[0, 0] = 20
    assert 3.5 < calibrate(graph, ["y"], [{"x": values}])["y"].scale * LEVELS < 6


def test_a_spectrum_that_joins_a_residual_sum_is_not_quantised():
    weights = noise(3, 3, 1, 1)
    graph = graph_of(lambda x: (torch.conv2d(x, weights) + torch.fft.fft2(x).real).mean(1), noise(2, 3, 4, 4))
    [convolution] = (node for node in graph.graph.node if node.op_type == "Conv")
    assert set(Plan(graph).measured_values) == {convolution.input[0], convolution.output[0]}


@pytest.mark.parametrize(("gain", "fits_in_half"), [(3e3, True), (1e5, False)])
def test_the_layer_that_rounding_ruins_stays_in_float(tiny_data, tmp_path, gain, fits_in_half):
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(inputs, 8, 3) for inputs in (3, 8, 8, 8)]
    network = nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    with torch.no_grad():  # layers 1 and 2 pass one huge channel between them, which drowns the others
        convolutions[1].weight[0] *= gain
        convolutions[2].weight[:, 0] /= gain
        network[-1].weight *= 300
    export_classifier(
        network, tmp_path / "m.onnx", classes=list("abc"), preprocessing=SIZE, precision="int8", data=tiny_data
    )
    float_layers = open_artifact(tmp_path / "m.onnx").manifest.export.float_layers
    assert {"1", "2"} <= set(float_layers) != {"0", "1", "2", "3"}
    graph = onnx.load(tmp_path / "m.onnx")
    fit_to_gpu(graph)
    types = {v.name: v.type.tensor_type.elem_type for v in onnx.shape_inference.infer_shapes(graph).graph.value_info}
    halves = [node for node in graph.graph.node if node.op_type == "Conv" and types[node.output[0]] == HALF]
    assert len(halves) == (len(float_layers) if fits_in_half else 0)


@pytest.mark.parametrize("backbone", ["test_vit", "test_efficientnet"])
def test_other_backbones_quantise(tiny_data, tmp_path, backbone):
    torch.manual_seed(0)
    network = create_model(backbone, "none", 3, image_size=(32, 32))
    export_classifier(
        network, tmp_path / "m.onnx", classes=list("abc"), preprocessing=SIZE, precision="int8", data=tiny_data
    )
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert_plain_session_agrees(tmp_path / "m.onnx")


def test_calibration_sees_no_target_and_parity_sees_no_calibration(cli, tiny_run, tiny_data, tmp_path):
    (tmp_path / "link").symlink_to(tiny_data / "ink")
    (tmp_path / "ink").symlink_to(shutil.copytree(tiny_data / "ink", tmp_path / "copy"))
    for target in (tiny_data / "ink", tmp_path / "link", tmp_path / "ink"):
        refused = cli("export", tiny_run, "--precision", "int8", "--data", target, "--out", tmp_path / "m.onnx")
        assert (refused.status, "target domain" in refused.stderr) == (2, True)
    assert cli("export", tiny_run, "--precision", "int8", "--data", tiny_data, "--out", tmp_path / "m.onnx").status == 0
    domains = json.loads(cli("parity", tiny_run, tmp_path / "m.onnx", "--data", tiny_data, "--json").stdout)["domains"]
    assert (domains["ink"]["count"], domains["day"]["count"] + domains["dusk"]["count"]) == (48, 32)
