"""Each transform, and each DAC layer, as one node that a kernel or plugin of the same name can take over.

A model-local function of standard operators is the node's body, so any runtime loads the file as it is.
docs/lowerings.md has each node's contract.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.export import Dim

from dgdeploy.export.lowerings.matmul import Matmul
from dgdeploy.export.lowerings.whole import Kind, WholeTransforms, interleaved, kernel_transform, separated, sides_of
from dgdeploy.export.onnx_graph import to_function
from dgdeploy.nn import FrequencyNorm, SCNorm, in_form

DOMAIN = "dgdeploy"
VERSION = 1


class CustomOp(WholeTransforms):
    def __init__(self) -> None:
        self._bodies: dict[str, Callable[[], ir.Function]] = {}

    def prepare(self, model: nn.Module) -> nn.Module:
        def replaced(module: nn.Module) -> nn.Module:
            if isinstance(module, FrequencyNorm):
                node = LayerNode(module)
                self._bodies[node.name] = partial(_layer_body, node.name, module)
                return node
            for name, child in list(module.named_children()):
                module.register_module(name, replaced(child))
            return module

        return replaced(in_form(model, "closed"))

    def kernel(self, kind: Kind, signals: Tensor, lengths: list[int]) -> Tensor:
        # A function has one body, and its matrices depend on the lengths, so the name holds them.
        name = f"{kind}_{'x'.join(map(str, lengths))}"
        self._bodies[name] = partial(_transform_body, name, kind, lengths)
        shape = [signals.shape[0], *sides_of(kind, lengths)[1], *[2] * (kind != "Irfft")]
        return _node(name, [signals], shape)

    def functions(self) -> list[Callable[[], ir.Function]]:
        return list(self._bodies.values())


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


def _node(name: str, inputs: Sequence[Tensor], shape: Sequence[Any]) -> Tensor:
    return torch.onnx.ops.symbolic(f"{DOMAIN}::{name}", inputs, dtype=torch.float32, shape=shape, version=VERSION)


def _transform_body(name: str, kind: Kind, lengths: list[int]) -> ir.Function:
    def transform(x: Tensor) -> Tensor:
        return interleaved(Matmul().transform(x if kind == "Rfft" else separated(x), kernel_transform(kind, lengths)))

    example = torch.zeros(2, *sides_of(kind, lengths)[0], *[2] * (kind != "Rfft"))
    return to_function(DOMAIN, name, Call(transform), {"x": example}, [{0: Dim.DYNAMIC}])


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
