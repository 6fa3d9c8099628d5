import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch import fft, nn

from dgdeploy.nn import SCNorm, in_form
from dgdeploy.runtime.backends.tensorrt.library import open_library
from tests.fft import Function, assert_close, graph_of, noise, run_graph


def test_each_transform_and_each_layer_is_one_node():
    def corners(x):
        spectrum = fft.rfft2(x)
        return fft.irfft2(spectrum[..., :3, :3] + spectrum[..., -3:, :3], s=(6, 5))

    model = nn.Sequential(SCNorm(3), Function(corners), SCNorm(3), SCNorm(3, base="batch")).eval()
    x = noise(2, 3, 8, 8)
    graph = graph_of(model, x, lowering="custom-op")
    called = [node.op_type for node in graph.graph.node if node.domain == "dgdeploy"]
    assert called == ["SCNorm", "Rfft", "Irfft", "SCNorm", "SCNormBatch"]
    assert {function.name for function in graph.functions} == {*called, "Rfft_8x8", "Irfft_6x5"}
    assert_close(run_graph(graph, x)[0], in_form(model, "fft")(x))


def test_a_kernel_written_from_the_documented_contract_takes_over():
    class Rfft(OpRun):
        op_domain = "dgdeploy"

        def _run(self, x, lengths, plugin_namespace):
            spectrum = np.fft.rfftn(x, s=lengths, axes=(1, 2))
            return (np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32),)

    x = noise(2, 6, 5, 3)
    graph = graph_of(lambda x: fft.rfft2(x, dim=(1, 2), norm="ortho"), x, lowering="custom-op")
    del graph.functions[:]
    (spectrum,) = ReferenceEvaluator(graph, new_ops=[Rfft]).run(None, {"x": x.numpy()})
    assert_close(spectrum, torch.fft.rfft2(x, dim=(1, 2), norm="ortho"))


class ManyLengths(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = SCNorm(3)

    def forward(self, x):
        x = self.norm(x)
        real = fft.rfft2(x), fft.rfft(x, n=7), fft.rfft(x, n=1030), fft.rfft2(x * x)
        return (*real, fft.irfft2(real[0] * 1j), fft.irfft(real[1], n=7), fft.fft(real[1] ** 2), fft.ifft(real[1] ** 3))


NODES = [
    ("SCNorm", None),
    *[("Rfft", lengths) for lengths in ([6, 4], [7], [1030], [6, 4])],
    *[("Irfft", [6, 4]), ("Irfft", [7]), ("Fft", [4]), ("Ifft", [4])],
]


@pytest.fixture(scope="module")
def many_lengths():
    model, x = ManyLengths().eval(), noise(2, 3, 6, 4)
    return graph_of(model, x, lowering="custom-op"), model, x


def test_one_operator_serves_many_lengths(many_lengths):
    graph, model, x = many_lengths
    onnx.checker.check_model(graph, full_check=True)
    for output, expected in zip(run_graph(graph, x), model(x), strict=True):
        assert_close(output, expected)


def parsed_by_tensorrt(graph):
    rtx = open_library("tensorrt-rtx")
    builder = rtx.trt.Builder(rtx.logger)
    network = builder.create_network(1 << int(rtx.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = rtx.trt.OnnxParser(network, rtx.logger)
    if not parser.parse(graph.SerializeToString()):
        raise ValueError(parser.get_error(0).desc())
    shapes = [tuple(network.get_output(index).shape)[1:] for index in range(network.num_outputs)]
    return shapes, {layer.type.name for layer in network}


def test_without_a_plugin_tensorrt_takes_the_body_for_each_nodes_lengths(many_lengths):
    pytest.importorskip("tensorrt_rtx")
    graph, _, x = many_lengths
    shapes, layers = parsed_by_tensorrt(graph)
    assert shapes == [output.shape[1:] for output in run_graph(graph, x)]
    assert "MATRIX_MULTIPLY" in layers
    assert not [layer for layer in layers if "CONDITION" in layer or "PLUGIN" in layer]


def test_tensorrt_asks_a_registered_creator_for_each_node(many_lengths):
    """The creator declines, since TensorRT-RTX aborts when it adds a plugin's layer. So each node is parsed alone."""
    trt = pytest.importorskip("tensorrt_rtx")
    graph, asked = many_lengths[0], []

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self, name):
            super().__init__()
            self.name, self.plugin_namespace, self.plugin_version = name, "dgdeploy", "1"
            fields = (
                [trt.PluginField("lengths", np.int32([]), trt.PluginFieldType.INT32)] if "fft" in name.lower() else []
            )
            self.field_names = trt.PluginFieldCollection(fields)

        def create_plugin(self, name, fields, phase):
            asked.append((self.name, next((field.data.tolist() for field in fields), None)))

    values = {value.name: value for value in (*graph.graph.input, *graph.graph.value_info, *graph.graph.output)}
    registry = trt.get_plugin_registry()
    for node in (node for node in graph.graph.node if node.domain == "dgdeploy"):
        inputs, outputs = ([values[name] for name in names] for names in (node.input, node.output))
        alone = onnx.helper.make_graph([node], "alone", inputs, outputs)
        creator = Creator(node.op_type)
        assert registry.register_creator(creator, "dgdeploy")
        try:
            model = onnx.helper.make_model(alone, functions=graph.functions, opset_imports=graph.opset_import)
            with pytest.raises(ValueError, match="Could not create the plugin"):
                parsed_by_tensorrt(model)
        finally:
            registry.deregister_creator(creator)
    assert sorted(asked) == sorted(NODES)
