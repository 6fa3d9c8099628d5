import copy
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
from dgdeploy.runtime.graph.cpu import fit_to_cpu
from dgdeploy.runtime.graph.cpu.channels_last import keep_channels_last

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


def for_cpu(model, edit=lambda model: fit_to_cpu(model, "fp32")):
    edited = copy.deepcopy(model)
    edit(edited)
    return edited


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


def test_the_dac_layers_of_an_fp32_export_are_edited_and_give_the_same(tiny_onnx):
    model = onnx.load(tiny_onnx)
    edited, feeds = for_cpu(model), {"images": np.stack(generated_images(4, 32, 32))}
    assert (operators(edited)["Resize"], operators(edited)["Conv"] - operators(model)["Conv"]) == (3, 3)
    np.testing.assert_allclose(outputs(edited, feeds)["logits"], outputs(model, feeds)["logits"], atol=1e-4)


BETWEEN_ROUNDINGS = """<ir_version: 10, opset_import: ["" : 18]>
layer (uint8[N, 8, {h}, {w}] levels) => (uint8[N, 8, {h}, {w}] y)
<int64[2] axes = {{-1, -2}}, float[N, 8, {h}, {w}] x, float[N, 8, 1, 1] shift, float step = {{0.05859375}},
 float output_step = {{0.04}}, uint8 zero = {{128}}> {{
    x = DequantizeLinear(levels, step, zero)
    {other}
    scaled = Mul(x, scale)
    total = Add({name}, scaled)
    y = QuantizeLinear(total, output_step, zero)
}}"""
INT8_LAYERS = {
    "shift": "mean = ReduceMean(x, axes)\nshift = Cos(mean)",
    "normalised": "normalised = InstanceNormalization(x, weight, bias)",
}


@given(
    st.sampled_from(sorted(INT8_LAYERS)), st.integers(1, 3), st.integers(2, 60), st.integers(2, 60), st.integers(0, 99)
)
def test_an_int8_layer_gives_every_bit_that_the_stored_graph_does(name, batch, height, width, seed):
    random = np.random.default_rng(seed)
    model = parse_model(BETWEEN_ROUNDINGS.format(h=height, w=width, name=name, other=INT8_LAYERS[name]))
    scale = random.normal(size=8) * [0, 1e-9, 1e-3, 1, 1, 1, 1, 3]
    constants = {"scale": scale.reshape(1, 8, 1, 1), "weight": random.normal(size=8), "bias": random.normal(size=8)}
    model.graph.initializer.extend(numpy_helper.from_array(v.astype(np.float32), k) for k, v in constants.items())
    levels = random.integers(128, 256, (batch, 8, height, width), np.uint8)
    levels[:, 3:5] = 128  # a dead channel, and one that is nearly so
    levels[:, 4, 0, 0] = 129
    edited = for_cpu(model, keep_channels_last)
    assert operators(edited)["Reshape"] == (2 if name == "shift" else 3)
    np.testing.assert_array_equal(*(outputs(graph, {"levels": levels})["y"] for graph in (edited, model)))


UNUSUAL = """<ir_version: 10, opset_import: ["" : 18]>
unusual (float[N, 2, 1, 1] x) => (float[N, 2, 1, 1] y, float[N, 2, 1, 1] z)
<int64[2] axes = {{2, 3}}, float[2, 2, 1, 1] weights = {{1, 2, 3, 4}}, float[1, 2, 1, 1] scale = {{2, 3}},
 bool yes = {{1}},
 float[N, 2, 1, 1] mapped, float[N, 2, 1, 1] scaled, float[N, 2, 1, 1] twin, float[N, 2, 1, 1] other> {{
    mapped = Conv(x, weights)
    mean = ReduceMean(mapped, axes)
    scaled = Mul(mapped, scale)
    {}
    y = Add(scaled, other)
}}"""
BRANCH = "branch () => (float[N, 2, 1, 1] kept) { kept = Identity(mapped) }"
WIRINGS = {
    "both halves are scaled": """twin = Conv(mean, weights)
        other = Mul(twin, scale)
        z = ReduceMean(twin, axes)""",
    "a branch reads the map": f"""other = Abs(mean)
        z = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(yes)""",
}


@pytest.mark.parametrize("wiring", WIRINGS)
def test_a_graph_that_only_resembles_a_shortcut_norm_gives_the_same(wiring):
    model, feeds = parse_model(UNUSUAL.format(WIRINGS[wiring])), {"x": np.ones((3, 2, 1, 1), np.float32)}
    actual, expected = outputs(for_cpu(model), feeds), outputs(model, feeds)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6)
