from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from onnx.parser import parse_model

from dgdeploy.data.patterns import generated_images
from dgdeploy.runtime.backends.ort import OrtCpuBackend
from dgdeploy.runtime.int8_edits import for_onnxruntime_cpu
from dgdeploy.runtime.layout_edits import for_cpu

SHORTCUT = """<ir_version: 10, opset_import: ["" : 18]>
shortcut (float[N, 2, {h}, {w}] x) => (float[N, {c}, {h}, {w}] y {also})
<int64[2] axes = {{-1, -2}}, float[N, {c}, {h}, {w}] mapped, float[N, {c}, 1, 1] shift> {{
    mapped = Conv(x, weights)
    mean = ReduceMean(mapped, axes)
    shift = Abs(mean)
    scaled = Mul(mapped, scale)
    y = Add(shift, scaled)
}}"""


def shortcut(channels, height, width, random, also=""):
    model = parse_model(SHORTCUT.format(c=channels, h=height, w=width, also=also))
    scale = random.normal(size=(1, channels, 1, 1)) * random.integers(2, size=(1, channels, 1, 1))  # some are zero
    for name, values in (("weights", random.normal(size=(channels, 2, 1, 1))), ("scale", scale)):
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return model


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def outputs(model, feeds):
    return OrtCpuBackend(model.SerializeToString()).run(feeds)


@given(st.sampled_from([3, 16, 20]), st.integers(1, 60), st.integers(1, 60), st.integers(0, 99))
def test_a_shortcut_norm_gives_the_same_at_any_size(channels, height, width, seed):
    random = np.random.default_rng(seed)
    model, feeds = shortcut(channels, height, width, random), {"x": random.random((2, 2, height, width), np.float32)}
    edited = for_cpu(model)
    assert "Mul" not in operators(edited)
    np.testing.assert_allclose(outputs(edited, feeds)["y"], outputs(model, feeds)["y"], atol=1e-4)


def test_a_convolution_that_something_else_reads_is_not_scaled():
    model = shortcut(3, 4, 4, np.random.default_rng(0), also=", float[N, 3, 4, 4] mapped")
    assert operators(for_cpu(model)) == operators(model)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.1)])
def test_every_dac_layer_of_an_export_is_edited_and_gives_the_same(tiny_export, precision, tolerance):
    model = onnx.load(tiny_export(precision))
    edited, feeds = for_cpu(model), {"images": np.stack(generated_images(4, 32, 32))}
    assert (operators(model)["InstanceNormalization"], operators(model)["ReduceMean"]) == (3, 4)
    if precision == "fp32":
        assert (operators(edited)["Resize"], operators(edited)["Conv"] - operators(model)["Conv"]) == (3, 3)
    else:
        assert "ReduceMean" not in operators(edited)
    expected = outputs(for_onnxruntime_cpu(model), feeds)["logits"]
    np.testing.assert_allclose(outputs(edited, feeds)["logits"], expected, atol=tolerance)
