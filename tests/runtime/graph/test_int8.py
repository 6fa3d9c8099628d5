"""An INT8 export that another tool has saved again, in another spelling of the same arithmetic."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from dgdeploy.data.patterns import generated_images
from dgdeploy.runtime import Session
from dgdeploy.runtime.graph.edits import replace_nodes

EXPORT = Path(__file__).parents[2] / "fixtures/format-2/int8.onnx"


def with_every_shape(model):
    model.CopyFrom(onnx.shape_inference.infer_shapes(model))


def with_constants_as_nodes(model):
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in model.graph.initializer]
    replace_nodes(model.graph, [*constants, *model.graph.node])
    model.graph.ClearField("initializer")


def with_implied_zeros(model):
    for node in model.graph.node:
        if node.op_type == "DequantizeLinear":
            del node.input[2]


def with_unsigned_zeros(model):
    for tensor in model.graph.initializer:
        if tensor.name.endswith(".zero") and not tensor.dims:
            tensor.CopyFrom(numpy_helper.from_array(np.array(128, np.uint8), tensor.name))


@pytest.mark.parametrize(
    "respell", [with_every_shape, with_constants_as_nodes, with_implied_zeros, with_unsigned_zeros]
)
def test_it_loads_and_gives_the_same_labels(tmp_path, respell):
    respell(model := onnx.load(EXPORT))
    onnx.save(model, tmp_path / "again.onnx")
    original, again = (
        Session.load(path, device="cpu", accept_changed=True) for path in (EXPORT, tmp_path / "again.onnx")
    )
    feeds = {"images": np.stack(generated_images(8, *original.inputs[0].shape[1:3]))}
    np.testing.assert_array_equal(again.run(feeds)["logits"].argmax(1), original.run(feeds)["logits"].argmax(1))
