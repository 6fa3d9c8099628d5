"""Finding patterns in an ONNX graph and replacing them, with nothing but the onnx package that edge devices have."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dgdeploy.runtime.graph.edits import drop_unused, replace_nodes, values_read
from dgdeploy.runtime.graph.int8 import ROUNDING


class ScaledSum(NamedTuple):
    """`x * scale + other`, with a constant scale for each channel. Each DAC layer ends in one."""

    node: NodeProto
    x: str
    scale: np.ndarray
    other: str
    shape: list[int]


class GraphEditor:
    """Edits a model in place. Replacements wait until `finish`, so that every lookup sees the graph as it was."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = graph = model.graph
        self._producers = {name: node for node in graph.node for name in node.output}
        self.readers: dict[str, list[NodeProto | None]] = defaultdict(list, {out.name: [None] for out in graph.output})
        for node in graph.node:
            for name in values_read(node):
                self.readers[name].append(node)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        floats = (value for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT)
        self._shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in floats}
        self._names = (f"dgdeploy.edit.{number}" for number in count())
        self._added: list[NodeProto] = []
        self._replacements: dict[str, list[NodeProto]] = {}

    def nodes(self, op_type: str) -> list[NodeProto]:
        return [node for node in self._graph.node if node.op_type == op_type]

    def made_by(self, value: str, op_type: str) -> NodeProto | None:
        node = self._producers.get(value)
        return node if node and node.op_type == op_type else None

    def array(self, name: str) -> np.ndarray | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def map_shape(self, value: str) -> list[int]:
        """Channels, height and width. Empty unless it is a float map of a fixed size, with one for each image."""
        # An export stores no shapes for what is rounded.
        while value not in self._shapes and (step := self._producers.get(value)) and step.op_type in ROUNDING:
            value = step.input[0]
        shape = self._shapes.get(value, [])
        return shape[1:] if len(shape) == 4 and not shape[0] and all(shape[1:]) else []

    def spatial_means(self, of: str | None = None) -> list[NodeProto]:
        return [node for node in self.nodes("ReduceMean") if of in (None, node.input[0]) and self._is_spatial(node)]

    def scaled_sums(self) -> Iterator[ScaledSum]:
        for add in self.nodes("Add"):
            for scaled, other in (add.input, add.input[::-1]):
                if add.output[0] in self._replacements:  # both of its halves are scaled
                    break
                product = self.made_by(scaled, "Mul")
                if not (product and len(self.readers[scaled]) == 1 and (shape := self.map_shape(product.input[0]))):
                    continue
                scale = self.array(product.input[1])
                if scale is not None and scale.shape == (1, shape[0], 1, 1) and scale.dtype == np.float32:
                    yield ScaledSum(add, product.input[0], scale, other, shape)

    def instance_norm_in(self, layer: ScaledSum) -> NodeProto | None:
        norm = self.made_by(layer.other, "InstanceNormalization")
        return norm if norm and norm.input[0] == layer.x else None

    def constant(self, array: np.ndarray) -> str:
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add(self, op_type: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Make a node for the next `replace`, and return its output."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self._added.append(helper.make_node(op_type, names, [next(self._names)], **attributes))
        return self._added[-1].output[0]

    def replace(self, old: NodeProto, result: str) -> None:
        """Put the nodes added since the last replacement in the place of `old`. The last of them makes `result`."""
        assert self._added[-1].output[0] == result
        self._added[-1].output[0] = old.output[0]
        self._replacements[old.output[0]], self._added = self._added, []

    def finish(self) -> None:
        nodes = [new for old in self._graph.node for new in self._replacements.get(old.output[0], [old])]
        replace_nodes(self._graph, nodes)
        drop_unused(self._graph)

    def _is_spatial(self, mean: NodeProto) -> bool:
        if len(mean.input) != 2 or not self.map_shape(mean.input[0]):
            return False
        axes, keeps = self.array(mean.input[1]), all(a.i for a in mean.attribute if a.name == "keepdims")
        return keeps and axes is not None and sorted(axes % 4) == [2, 3]
