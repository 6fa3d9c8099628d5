"""Small ONNX files for the runtime's tests."""

import json

import numpy as np
import onnx
import onnx.parser

from dgdeploy.manifest import ONNX_METADATA_KEY, ExportInfo, Manifest
from dgdeploy.runtime import Session
from dgdeploy.runtime.artifact import graph_specs
from dgdeploy.runtime.probe import make_probe

WEIGHTS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def save(path, text, **weights):
    """Write a graph given in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def linear(path, batch="N", weights=WEIGHTS):
    """x (N, 6) -> x @ WEIGHTS, and its positive part."""
    text = f"""linear (float[{batch}, 6] x) => (float[{batch}, 4] output_0, float[{batch}, 4] output_1) {{
        [product] output_0 = MatMul(x, weights)
        output_1 = Relu(output_0)
    }}"""
    return save(path, text, weights=weights)


def spectrum(path):
    return save(path, "spectrum (float[N, 16, 1] x) => (float[N, 16, 2] y) { [the_fft] y = DFT(x) }")


def rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 6)).astype(np.float32)


def assert_linear(outputs, x):
    product = x.astype(np.float64) @ WEIGHTS
    assert list(outputs) == ["output_0", "output_1"]
    for output, expected in zip(outputs.values(), (product, product.clip(min=0)), strict=True):
        assert (output.shape, output.dtype) == (expected.shape, np.float32)
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-5)  # TF32 would be off by 1e-3


def with_probe(path, precision="fp32"):
    """Give an ONNX file a manifest with a probe, as an export has."""
    model = onnx.load(path)
    inputs, outputs = graph_specs(model)
    probe = make_probe(Session.load(path, device="cpu"), {spec.name: (-1, 1) for spec in inputs}, precision)
    export = ExportInfo(lowering="none", precision=precision, inputs=inputs, outputs=outputs, probe=probe)
    manifest = Manifest(kind="tensor", versions={}, export=export)
    onnx.helper.set_model_props(model, {ONNX_METADATA_KEY: manifest.model_dump_json()})
    onnx.save(model, path)
    return path


def edit_manifest(path, part, **fields):
    model = onnx.load(path)
    manifest = json.loads(model.metadata_props[0].value)
    manifest[part] |= fields
    onnx.helper.set_model_props(model, {ONNX_METADATA_KEY: json.dumps(manifest)})
    onnx.save(model, path)
    return path
