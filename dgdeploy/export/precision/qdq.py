"""Writing INT8 into a graph: symmetric Q/DQ pairs, per-channel weights and float biases, as TensorRT requires.

Each reader of a tensor gets a pair of its own, or ONNX Runtime leaves it in float. A CPU also needs a pair right after
each convolution and residual sum. Those are marked, and `build` drops them, because TensorRT fuses more without them.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from dgdeploy.export.onnx_graph import FP32_MARK
from dgdeploy.export.precision.calibration import LEVELS, Activation
from dgdeploy.runtime.graph.int8 import CPU_ONLY

# Quantising before one of these gives the same result as quantising after it, at the same scale.
COMMUTE_WITH_ROUNDING = {"Relu", "Clip", "MaxPool"}
# Without VNNI, an x86 processor adds two products of a byte and a weight in 16 bits: 2 * 255 * 64 just fits.
WEIGHT_LEVELS = 64


class Plan:
    """Where the pairs go, for one copy of a graph."""

    def __init__(self, graph: onnx.ModelProto, float_layers: Collection[str] = ()) -> None:
        self._model = ir.from_proto(graph)
        candidates = list(filter(_has_weights, self._model.graph))
        self.layers = [node for node in candidates if node.name not in float_layers]
        self._float_layers = [node for node in candidates if node.name in float_layers]
        self._reads: dict[tuple[ir.Node, int], None] = {}  # ordered sets, so that exports are repeatable
        self._results: dict[ir.Value, None] = {}
        for layer in self.layers:
            self._reads[layer, 0] = None
            if layer.op_type == "Conv":
                self._follow(layer.outputs[0])

    @property
    def measured_values(self) -> list[str]:
        values = [*(_input(node, index) for node, index in self._reads), *self._results]
        names = [_scale_source(value).name for value in values] + [_input(layer, 0).name for layer in self.layers]
        return list(dict.fromkeys(map(str, names)))

    @property
    def float_costs(self) -> dict[str, float]:
        """What keeping each layer in float costs: its share of the weights plus its share of the arithmetic."""
        weights = np.array([_array(_input(layer, 1)).size for layer in self.layers], np.float64)
        products = weights * [_positions(layer) for layer in self.layers]
        costs = weights / weights.sum() + products / products.sum()
        return {str(layer.name): float(cost) for layer, cost in zip(self.layers, costs, strict=True)}

    def quantised(self, activations: Mapping[str, Activation]) -> onnx.ModelProto:
        def scale_of(value: ir.Value) -> np.float32:
            return activations[str(_scale_source(value).name)].scale

        read_scales = {read: scale_of(_input(*read)) for read in self._reads}
        result_scales = {value: scale_of(value) for value in self._results}
        for layer in self.layers:
            self._quantise_weights(layer, activations[str(_input(layer, 0).name)])
        for layer in self._float_layers:
            self._store_in_half(layer)
        for value, scale in result_scales.items():
            readers, producer = list(value.uses()), value.producer()
            assert producer
            pair = self._pair(value, scale, f"{producer.name}.result", {CPU_ONLY: "1"})
            if len(readers) > 1:
                pair.append(self._one_reader(pair[-1].outputs[0], scale, f"{producer.name}.result"))
            self._model.graph.insert_after(producer, pair)
            for node, index in readers:
                node.replace_input_with(index, pair[-1].outputs[0])
        for (node, index), scale in read_scales.items():
            producer = _input(node, index).producer()
            if producer and producer.op_type == "DequantizeLinear":
                producer.metadata_props.pop(CPU_ONLY, None)  # the result's own pair serves, so TensorRT needs it too
                continue
            pair = self._pair(_input(node, index), scale, f"{node.name}.input{index}", {})
            self._model.graph.insert_before(node, pair)
            node.replace_input_with(index, pair[-1].outputs[0])
        RemoveUnusedNodesPass()(self._model)
        return ir.to_proto(self._model)

    def _follow(self, result: ir.Value) -> None:
        """Keep a result in INT8 through the pooling or the residual sum that comes next."""
        if result.is_graph_output():
            return
        self._results[result] = None
        reader = _only_reader(result)
        if reader and reader.op_type == "Add" and _is_residual(reader) and reader.outputs[0] not in self._results:
            self._reads[reader, int(reader.inputs[0] is result)] = None
            self._follow(reader.outputs[0])
        while reader and reader.op_type in COMMUTE_WITH_ROUNDING:
            if reader.op_type == "MaxPool":
                self._reads[reader, 0] = None
                self._results[reader.outputs[0]] = None
            reader = _only_reader(reader.outputs[0])

    def _quantise_weights(self, layer: ir.Node, source: Activation) -> None:
        weights = _array(_input(layer, 1))
        axis = 0 if layer.op_type == "Conv" or layer.attributes.get_int("transB") else 1
        largest = np.abs(weights).max(tuple(other for other in range(weights.ndim) if other != axis), keepdims=True)
        is_depthwise = weights.shape[:2] == (layer.attributes.get_int("group", 0), 1)  # its kernels sum in 32 bits
        top = np.float32(LEVELS if is_depthwise else WEIGHT_LEVELS)
        steps = np.maximum(largest, np.abs(weights).max() * 1e-3 or 1) / top  # a dead channel has a bias
        levels = np.rint(weights / steps)
        parts = {"levels": levels.astype(np.int8), "scale": steps.ravel(), "zero": np.zeros(steps.size, np.int8)}
        inputs = [self._constant(f"{layer.name}.weight.{part}", array) for part, array in parts.items()]
        restore = _node("DequantizeLinear", inputs, f"{layer.name}.weight", {"axis": axis})
        self._model.graph.insert_before(layer, restore)
        layer.replace_input_with(1, restore.outputs[0])
        if layer.op_type == "Conv" and weights.ndim == 4:
            self._correct_bias(layer, weights - levels * steps, source.channel_means)

    def _store_in_half(self, layer: ir.Node) -> None:
        """Halve what a float layer adds to the file. Runtimes fold the cast when they load it."""
        halves = self._constant(f"{layer.name}.weight.half", _array(_input(layer, 1)).astype(np.float16))
        widen = _node("Cast", [halves], f"{layer.name}.weight", {"to": ir.DataType.FLOAT})
        self._model.graph.insert_before(layer, widen)
        layer.replace_input_with(1, widen.outputs[0])

    def _correct_bias(self, layer: ir.Node, lost: np.ndarray, input_means: np.ndarray) -> None:
        """Add back what rounding the weights takes from each channel's mean. DAC's signs depend on those means."""
        groups = layer.attributes.get_int("group", 1)
        by_group = lost.sum((2, 3)).reshape(groups, -1, lost.shape[1])
        shift = np.einsum("goi,gi->go", by_group, input_means.reshape(groups, -1)).ravel()
        layer.resize_inputs(3)
        bias = shift + (_array(layer.inputs[2]) if layer.inputs[2] else 0)
        layer.replace_input_with(2, self._constant(f"{layer.name}.bias", bias.astype(np.float32)))

    def _pair(self, value: ir.Value, scale: np.float32, name: str, marks: dict[str, str]) -> list[ir.Node]:
        grid = [self._constant(f"{name}.scale", np.array(scale)), self._constant(f"{name}.zero", np.array(0, np.int8))]
        quantise = _node("QuantizeLinear", [value, *grid], f"{name}.q", {})
        restore = _node("DequantizeLinear", [quantise.outputs[0], *grid], f"{name}.dq", {})
        restore.metadata_props.update(marks)
        return [quantise, restore]

    def _one_reader(self, value: ir.Value, scale: np.float32, name: str) -> ir.Node:
        """A clip that changes nothing. ONNX Runtime leaves a layer in float if the DQ after it has several readers."""
        lowest = self._constant(f"{name}.lowest", np.array(-128 * scale, np.float32))
        clip = _node("Clip", [value, lowest], f"{name}.shared", {})
        clip.metadata_props[CPU_ONLY] = "1"
        return clip

    def _constant(self, name: str, array: np.ndarray) -> ir.Value:
        value = ir.val(name, const_value=ir.tensor(array, name=name))
        self._model.graph.register_initializer(value)
        return value


def _has_weights(node: ir.Node) -> bool:
    """Whether it is a product with constant weights. The head stays in float: it is small, and decides the label."""
    if node.op_type not in {"Conv", "Gemm", "MatMul"} or FP32_MARK in node.metadata_props:
        return False
    constants = all(value is None or value.is_initializer() for value in node.inputs[1:])
    plain = node.op_type == "Conv" or (constants and _array(_input(node, 1)).ndim == 2)
    return constants and plain and not _input(node, 0).is_initializer() and not node.outputs[0].is_graph_output()


def _positions(layer: ir.Node) -> int:
    """How often a layer applies its weights to one image."""
    shape = list(layer.outputs[0].shape or [])
    return math.prod(size for size in (shape[2:] if layer.op_type == "Conv" else shape[:-1]) if isinstance(size, int))


def _is_residual(add: ir.Node) -> bool:
    if FP32_MARK in add.metadata_props:  # its other operand may be a spectrum
        return False
    first, second = _input(add, 0), _input(add, 1)
    return first.shape is not None and first.shape == second.shape and bool(first.producer() and second.producer())


def _scale_source(value: ir.Value) -> ir.Value:
    while (reader := _only_reader(value)) and reader.op_type in COMMUTE_WITH_ROUNDING:
        value = reader.outputs[0]
    return value


def _only_reader(value: ir.Value) -> ir.Node | None:
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and not value.is_graph_output() else None


def _input(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def _array(value: ir.Value) -> np.ndarray:
    assert value.const_value is not None
    return value.const_value.numpy()


def _node(operator: str, inputs: list[ir.Value], name: str, attributes: dict[str, int]) -> ir.Node:
    return ir.node(operator, inputs, attributes, outputs=[ir.val(f"{name}.out")], name=name)
