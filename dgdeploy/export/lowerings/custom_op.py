"""Each transform, and each DAC layer, as one node that a kernel or plugin of the same name can take over.

A model-local function of standard operators is the node's body, so any runtime loads the file as it is.
docs/lowerings.md has each node's contract.
"""

from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.export import Dim

from dgdeploy.export.lowerings.matmul import Matmul
from dgdeploy.export.lowerings.whole import Kind, WholeTransforms, interleaved, kernel_transform, separated, sides_of
from dgdeploy.export.onnx_graph import OPSET, to_function
from dgdeploy.nn import FrequencyNorm, SCNorm, in_form

DOMAIN = "dgdeploy"
VERSION = 1
NAMESPACE = "plugin_namespace"  # TensorRT looks for a plugin only if a node has this attribute

Lengths = tuple[int, ...]


class CustomOp(WholeTransforms):
    def __init__(self) -> None:
        self._layers: dict[str, FrequencyNorm] = {}

    def prepare(self, model: nn.Module) -> nn.Module:
        def replaced(module: nn.Module) -> nn.Module:
            if isinstance(module, FrequencyNorm):
                node = LayerNode(module)
                self._layers[node.name] = module
                return node
            for name, child in list(module.named_children()):
                module.register_module(name, replaced(child))
            return module

        return replaced(in_form(model, "closed"))

    def kernel(self, kind: Kind, signals: Tensor, lengths: list[int]) -> Tensor:
        shape = [signals.shape[0], *sides_of(kind, lengths)[1], *_parts(kind != "Irfft")]
        return _node(kind, [signals], shape, lengths=lengths)

    def finish(self, model: ir.Model) -> None:
        calls: dict[str, list[ir.Node]] = {}
        for node in model.graph:
            if node.domain == DOMAIN:
                calls.setdefault(node.op_type, []).append(node)
        functions = [_layer_body(name, layer) for name, layer in self._layers.items() if name in calls]
        for kind in get_args(Kind):
            if kind in calls:
                functions += _transform_functions(kind, calls[kind])
        for function in functions:
            for name in calls[function.name][0].attributes if function.name in calls else ():
                function.attributes.add(ir.Attr(name, ir.AttributeType.UNDEFINED, None))
            model.functions[function.identifier()] = function


class LayerNode(nn.Module):
    """Stands in for a DAC layer. The layer's state goes in as inputs, so that one body serves all of its kind."""

    def __init__(self, layer: FrequencyNorm) -> None:
        super().__init__()
        other_base = isinstance(layer, SCNorm) and layer.base != "instance"
        self.name = type(layer).__name__ + layer.base.title() * other_base
        for name, tensor in _state(layer).items():
            self.register_buffer(name, tensor)

    def forward(self, x: Tensor) -> Tensor:
        return _node(self.name, [x.float(), *self.buffers()], x.shape).to(x.dtype)


class Call(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def _node(name: str, inputs: Sequence[Tensor], shape: Sequence[Any], **attributes: Any) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{name}", inputs, attributes | {NAMESPACE: DOMAIN}, dtype=torch.float32, shape=shape, version=VERSION
    )


def _parts(is_complex: bool) -> list[int]:
    return [2] if is_complex else []


def _input_sizes(kind: Kind, lengths: Lengths) -> list[int]:
    return [*sides_of(kind, list(lengths))[0], *_parts(kind != "Rfft")]


def _body_name(kind: Kind, lengths: Lengths) -> str:
    return f"{kind}_{'x'.join(map(str, lengths))}"


def _transform_functions(kind: Kind, calls: list[ir.Node]) -> list[ir.Function]:
    """A body for each set of lengths, and the operator's own function, which chooses one.

    ONNX's overloads would say this directly, but TensorRT ignores them and gives every call the first body. It also
    drops a branch only if the condition is a plain constant, so each call carries its conditions as attributes.
    """
    lengths_of = {call: tuple(call.attributes["lengths"].as_ints()) for call in calls}
    choices = list(dict.fromkeys(lengths_of.values()))
    x, bodies = ir.Value(name="x"), [_transform_body(kind, lengths) for lengths in choices]
    conditions: list[ir.Node] = []  # TensorRT reads a function's attributes only outside its branches
    nodes = _body_call(kind, choices[-1], x)
    for lengths in reversed(choices[:-1]):
        name = _body_name(kind, lengths)
        for call, own in lengths_of.items():
            call.attributes.add(ir.AttrTensor(f"is_{name}", ir.tensor(np.array(lengths == own))))
        flag = ir.RefAttr("value", f"is_{name}", ir.AttributeType.TENSOR)
        conditions.append(_named(f"{name}.condition", "Constant", [], attributes={"value": flag}))
        branches = {
            side: ir.Graph([], steps[-1].outputs, nodes=steps, name=f"{name}.{side}")
            for side, steps in (("then_branch", _body_call(kind, lengths, x)), ("else_branch", nodes))
        }
        nodes = [_named(f"{name}.chosen", "If", conditions[-1].outputs, attributes=branches)]
    graph = ir.Graph([x], nodes[-1].outputs, nodes=conditions + nodes, opset_imports={"": OPSET, DOMAIN: VERSION})
    return [*bodies, ir.Function(DOMAIN, kind, graph=graph, attributes=[])]


def _body_call(kind: Kind, lengths: Lengths, x: ir.Value) -> list[ir.Node]:
    name = _body_name(kind, lengths)
    # This changes nothing where it runs. Shapes are also inferred in branches that never do, and must fit there too.
    sizes = _named(f"{name}.sizes", "Constant", [], attributes={"value_ints": [0, *_input_sizes(kind, lengths)]})
    fitted = _named(f"{name}.fitted", "Reshape", [x, *sizes.outputs])
    return [sizes, fitted, _named(f"{name}.result", name, fitted.outputs, domain=DOMAIN)]


def _named(name: str, op_type: str, inputs: Sequence[ir.Value], **options: Any) -> ir.Node:
    return ir.node(op_type, inputs, outputs=[ir.Value(name=name)], name=name, **options)


def _transform_body(kind: Kind, lengths: Lengths) -> ir.Function:
    def transform(x: Tensor) -> Tensor:
        signal = x if kind == "Rfft" else separated(x)
        return interleaved(Matmul().transform(signal, kernel_transform(kind, list(lengths))))

    example = torch.zeros(2, *_input_sizes(kind, lengths))
    return to_function(DOMAIN, _body_name(kind, lengths), Call(transform), {"x": example}, [{0: Dim.DYNAMIC}])


def _state(layer: FrequencyNorm) -> dict[str, Tensor]:
    state = {name: tensor.float() for name, tensor in layer.state_dict().items()}
    logits = {name: tensor.view(2, 1) for name, tensor in state.items() if name.endswith("_logits")}
    return state | logits | {"eps": torch.tensor([layer.eps])}  # TensorRT's Softmax needs two axes


def _layer_body(name: str, layer: FrequencyNorm) -> ir.Function:
    channels = 3  # any size above 2 will do, as tracing keeps it symbolic
    examples = {"x": torch.ones(2, channels, 4, 5)}
    examples |= {key: torch.ones(channels) if _is_per_channel(key) else value for key, value in _state(layer).items()}

    def closed_form(x: Tensor, *state: Tensor) -> Tensor:
        given = dict(zip(list(examples)[1:], state, strict=True))
        layer.eps, layer.num_channels = given.pop("eps"), x.shape[1]  # type: ignore[assignment]
        return torch.func.functional_call(layer, given, x)

    dynamic = [dict.fromkeys(range(examples[key].ndim), Dim.AUTO) if _is_per_channel(key) else None for key in examples]
    return to_function(DOMAIN, name, Call(closed_form), examples, dynamic)


def _is_per_channel(name: str) -> bool:
    return name != "eps" and not name.endswith("_logits")
