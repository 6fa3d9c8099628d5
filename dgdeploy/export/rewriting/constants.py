"""Splitting a program into what can be computed now, from its weights, and what waits for its inputs."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import map_arg

from dgdeploy.export.origins import operator_name


class Schedule:
    """Whatever does not depend on an input is folded by PyTorch itself, so it may use any operator.

    That covers windows, frequency grids, the spectra of learned kernels, and factorised weights.
    """

    def __init__(self, program: ExportedProgram) -> None:
        nodes = {node.name: node for node in program.graph.nodes}
        signature = program.graph_signature
        results = [nodes.get(spec.arg.name) for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        self.outputs = [node for node in results if node and isinstance(node.meta.get("val"), Tensor)]
        self.inputs: list[fx.Node] = []
        self.steps: list[fx.Node] = []

        known: dict[fx.Node, Any] = {}
        stored = {**program.state_dict, **program.constants}
        for spec in signature.input_specs:
            node = nodes[spec.arg.name]
            if spec.kind != InputKind.USER_INPUT:
                weight = stored.get(spec.target or "")
                known[node] = weight.detach().cpu() if isinstance(weight, Tensor) else weight
            elif isinstance(node.meta.get("val"), Tensor):
                self.inputs.append(node)
            else:
                known[node] = node.meta.get("val")

        needed = ancestors(program.graph, self.outputs)
        for node in filter(needed.__contains__, program.graph.nodes):
            if node.op == "get_attr":
                known[node] = reduce(getattr, node.target.split("."), program.graph_module)
            elif node.op == "call_function" and _is_foldable(node, known):
                args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                with torch.no_grad():
                    known[node] = node.target(*args, **kwargs)
                if "empty" in operator_name(node).split("_"):  # or the file would keep what this memory last held
                    known[node].zero_()
            elif node.op == "call_function":
                self.steps.append(node)

        read = {source for step in self.steps for source in step.all_input_nodes} | set(self.outputs)
        self.constants = {node: value for node, value in known.items() if node in read}
        # With a fixed batch, the zeros that a model writes its modes into are constants too.
        written = {step.args[0] for step in self.steps if operator_name(step) in ("slice_scatter", "select_scatter")}
        self.zeros = {node for node, value in self.constants.items() if node in written and not value.any()}


def _is_foldable(node: fx.Node, known: dict[fx.Node, Any]) -> bool:
    random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    placeholder = getattr(node.target, "namespace", "") == "onnx_symbolic"  # has no value until it is an ONNX node
    return not random and not placeholder and all(source in known for source in node.all_input_nodes)


def ancestors(graph: fx.Graph, outputs: list[fx.Node]) -> set[fx.Node]:
    needed = set(outputs)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return needed
