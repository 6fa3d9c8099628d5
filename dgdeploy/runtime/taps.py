"""Seeing inside a classifier, so that parity can explain a miss. Engines cannot be seen into."""

from collections.abc import Mapping
from functools import cached_property
from typing import Protocol

import numpy as np
import onnx
from onnx import TensorProto, helper

from dgdeploy.runtime.artifact import read_onnx
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.graph.edits import layer_of, replace_nodes, with_outputs
from dgdeploy.runtime.graph.int8 import ROUNDING
from dgdeploy.runtime.graph_session import GraphSession
from dgdeploy.runtime.session import Session


class Taps(Protocol):
    @property
    def sign_layers(self) -> list[str]:
        """The DAC layers whose signs can be read and flipped."""

    def layers(self, feeds: Tensors) -> Tensors:
        """The output of each layer, in the order in which they finish."""

    def with_flips(self, feeds: Tensors, flips: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Tensors]:
        """The logits, and per layer the `relative_margins` whose signs it takes. `flips` multiply those margins."""


def relative_margins(margins: np.ndarray, layer_input: np.ndarray) -> np.ndarray:
    """(N, C), as a share of the RMS of the layer's input, since rounding errors are in proportion to that."""
    rms = np.sqrt(np.square(layer_input, dtype=np.float64).mean((1, 2, 3)))
    return margins[..., 0, 0] / np.maximum(rms, np.finfo(np.float32).tiny)[:, None]


def open_taps(session: Session) -> Taps | None:
    if session.backend.name == "torch":
        from dgdeploy.runtime.backends.pytorch.taps import TorchTaps

        return TorchTaps(session)
    if isinstance(session, GraphSession):
        return GraphTaps(session.graph, session)
    if session.path and session.path.suffix.lower() == ".onnx":
        return GraphTaps(read_onnx(session.path), session)
    return None


class GraphTaps:
    def __init__(self, graph: onnx.ModelProto, session: Session) -> None:
        self._graph, self._manifest = graph, session.manifest
        self._margins = {_sign_layer(node): node.input[0] for node in graph.graph.node if _sign_layer(node)}
        means = (node for node in graph.graph.node if node.op_type in {"ReduceMean", "GlobalAveragePool"})
        self._inputs = {layer_of(node.name): node.input[0] for node in reversed(list(means))}  # each layer's first

    @property
    def sign_layers(self) -> list[str]:
        return list(self._margins)

    def layers(self, feeds: Tensors) -> Tensors:
        values: dict[str, str] = {}
        for node in self._graph.graph.node:
            layer = layer_of(node.name) if node.op_type not in ROUNDING else ""
            while layer:  # a block's output is that of the last node inside it
                values.pop(layer, None)
                values[layer] = node.output[0]
                layer = layer.rpartition(".")[0]
        with GraphSession(with_outputs(self._graph, values.values()), self._manifest) as session:
            outputs = session.run(feeds)
        return {layer: outputs[value] for layer, value in values.items()}

    def with_flips(self, feeds: Tensors, flips: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Tensors]:
        unflipped = np.ones((len(feeds["images"]), 1), np.float32)
        factors = {f"{layer}.flip": flips.get(layer, unflipped)[..., None, None] for layer in self._margins}
        outputs = self._flippable.run(feeds | factors)
        return outputs["logits"], {
            layer: relative_margins(outputs[margins], outputs[self._inputs[layer]])
            for layer, margins in self._margins.items()
        }

    @cached_property
    def _flippable(self) -> Session:
        edited = with_outputs(self._graph, [*self._margins.values(), *map(self._inputs.__getitem__, self._margins)])
        nodes = []
        for node in edited.graph.node:
            if layer := _sign_layer(node):
                flip = helper.make_tensor_value_info(f"{layer}.flip", TensorProto.FLOAT, [None, None, 1, 1])
                edited.graph.input.append(flip)
                nodes.append(helper.make_node("Mul", [node.input[0], flip.name], [f"{layer}.flipped"]))
                node.input[0] = f"{layer}.flipped"
            nodes.append(node)
        replace_nodes(edited.graph, nodes)
        return GraphSession(edited, self._manifest)


def _sign_layer(node: onnx.NodeProto) -> str:
    owner, _, part = layer_of(node.name).rpartition(".")
    return owner if part == "sign" and node.op_type == "GreaterOrEqual" else ""
