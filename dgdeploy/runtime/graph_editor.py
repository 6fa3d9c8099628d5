"""Finding patterns in an ONNX graph and replacing them, with nothing but the onnx package that edge devices have."""

import copy
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from dgdeploy.runtime.graph_edits import drop_unused, replace_nodes

ROUNDING = {"QuantizeLinear", "DequantizeLinear"}  # an export stores no shapes for these


class GraphEditor:
    """Edits a copy of a model. Replacements wait until `finished`, so that every lookup sees the graph as it was."""

    def __init__(self, original: onnx.ModelProto) -> None:
        self._model = copy.deepcopy(original)
        self.graph = graph = self._model.graph
        self.producers = {name: node for node in graph.node for name in node.output}
        self.readers: dict[str, list[NodeProto | None]] = defaultdict(list, {out.name: [None] for out in graph.output})
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._shapes = {v.name: [dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in graph.value_info}
        self._replacements: dict[str, list[NodeProto]] = {}

    def nodes(self, op_type: str) -> list[NodeProto]:
        return [node for node in self.graph.node if node.op_type == op_type]

    def made_by(self, value: str, op_type: str) -> NodeProto | None:
        node = self.producers.get(value)
        return node if node and node.op_type == op_type else None

    def array(self, name: str) -> np.ndarray | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def map_shape(self, value: str) -> list[int] | None:
        """Channels, height and width, if it is a feature map of a fixed size."""
        while value not in self._shapes and (step := self.producers.get(value)) and step.op_type in ROUNDING:
            value = step.input[0]
        shape = self._shapes.get(value, [])[1:]
        return shape if len(shape) == 3 and all(shape) else None

    def is_spatial_mean(self, node: NodeProto | None) -> bool:
        if not (node and node.op_type == "ReduceMean" and len(node.input) == 2 and self.map_shape(node.input[0])):
            return False
        axes, keeps = self.array(node.input[1]), all(a.i for a in node.attribute if a.name == "keepdims")
        return keeps and axes is not None and sorted(axes % 4) == [2, 3]

    def scaled_sums(self) -> Iterator[tuple[NodeProto, str, np.ndarray, str]]:
        """Each `Add` that makes `x * scale + other`, with a constant scale for each channel; then those three."""
        for add in self.nodes("Add"):
            for scaled, other in (add.input, add.input[::-1]):
                product = self.made_by(scaled, "Mul")
                if not (product and len(self.readers[scaled]) == 1 and (shape := self.map_shape(product.input[0]))):
                    continue
                scale = self.array(product.input[1])
                if scale is not None and scale.shape == (1, shape[0], 1, 1) and scale.dtype == np.float32:
                    yield add, product.input[0], scale, other

    def replace(self, old: NodeProto, *steps: tuple[str, list[str | np.ndarray], dict[str, object]]) -> None:
        """Compute its output by these steps. `_` is the result of the step before, and `_n` that of step n."""
        names = [f"{old.output[0]}.{index}" for index in range(len(steps) - 1)] + [old.output[0]]
        nodes = []
        for index, (op_type, inputs, attributes) in enumerate(steps):
            earlier = {"_": names[index - 1]} | {f"_{number}": name for number, name in enumerate(names)}
            wired = [earlier.get(i, i) if isinstance(i, str) else self.constant(i) for i in inputs]
            nodes.append(helper.make_node(op_type, wired, [names[index]], **attributes))  # type: ignore[arg-type]
        self._replacements[old.output[0]] = nodes

    def constant(self, array: np.ndarray) -> str:
        name = f"dgdeploy.edit.{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def finished(self) -> onnx.ModelProto:
        replace_nodes(
            self.graph, [new for old in self.graph.node for new in self._replacements.get(old.output[0], [old])]
        )
        drop_unused(self.graph)
        return self._model
