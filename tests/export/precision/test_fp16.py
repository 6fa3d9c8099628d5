import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from torch import nn

from dgdeploy.errors import CheckFailedError
from dgdeploy.export import Preprocessing, export_classifier, to_onnx
from dgdeploy.nn import FrequencyNorm, create_model
from dgdeploy.runtime.graph.edits import layer_of
from tests.fft import Function


@pytest.mark.parametrize("lowering", ["closed-form", "matmul"])
def test_convolutions_are_half_and_statistics_and_spectra_are_not(tiny_export, lowering):
    model = onnx.load(tiny_export("fp16", lowering))
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model).graph
    halves = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    working = [node for node in graph.node if node.op_type != "Cast"]
    modules = create_model("test_resnet", "dac-sc").named_modules()
    layers = {name for name, module in modules if isinstance(module, FrequencyNorm)}
    in_layers = [node for node in working if layer_of(node.name).removesuffix(".sign") in layers]
    assert in_layers
    assert not any(node.output[0] in halves for node in in_layers)
    assert all(node.output[0] in halves for node in working if node.op_type == "Conv" and node not in in_layers)
    assert {output.type.tensor_type.elem_type for output in graph.output} == {TensorProto.FLOAT}


def test_an_overflow_that_the_cpu_would_hide_fails_the_export(tiny_data, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    with torch.no_grad():
        network[0].weight.fill_(2e4)
        network[2].weight.mul_(1e-4)
    options = {"classes": list("abcd"), "preprocessing": Preprocessing(height=8, width=8, mean=(0,) * 3, std=(1,) * 3)}
    assert np.isfinite(export_classifier(network, tmp_path / "full.onnx", **options).max_error)
    with pytest.raises(CheckFailedError, match=r"NaN or infinite.*first layer to diverge is 0"):
        export_classifier(network, tmp_path / "half.onnx", precision="fp16", data=tiny_data, **options)


def test_an_epsilon_too_small_for_half_still_guards_a_logarithm(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), Function(lambda x: (x + 1e-8).log()))
    model[0].weight.data = torch.tensor([[1.0, 2], [-1, -2]])
    assert to_onnx(model, torch.tensor([[1.0, 2]]), tmp_path / "m.onnx", precision="fp16").passed
