"""A module that replays a traced graph on real tensors only. Tracing it again gives the program to export."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.fx.node import map_arg

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.export.lowerings.base import Lowering
from dgdeploy.export.origins import TRANSFORMS, find_origins, operator_name, tracing_from
from dgdeploy.export.rewriting import elementary
from dgdeploy.export.rewriting.constants import Schedule
from dgdeploy.export.rewriting.patchwork import Patchwork
from dgdeploy.export.rewriting.rules import FORMULAS, apply_rule
from dgdeploy.export.rewriting.sensitivity import empty_bin_value, tail_matters
from dgdeploy.export.rewriting.shortcuts import SHORTCUTS, ZEROS, Stacked, keeps_symmetry, zeros
from dgdeploy.export.rewriting.spectra import begin_transform, on_halves
from dgdeploy.export.rewriting.values import Pair, UnsupportedError, force, is_complex

aten = torch.ops.aten


class RealProgram(nn.Module):
    """Takes and returns flat tuples of real tensors. A complex input or output gains a last axis of 2."""

    def __init__(
        self, program: ExportedProgram, lowering: Lowering, dac_layers: Collection[str] = (), careful: bool = False
    ) -> None:
        super().__init__()
        self.lowering, self.dac_layers, self.careful = lowering, dac_layers, careful
        self.schedule = Schedule(program)
        self.origins = find_origins(program.graph, dac_layers)
        self.transforms = [node for node in self.schedule.steps if operator_name(node) in TRANSFORMS]
        self.fills = {node: empty_bin_value(node, self.origins, careful) for node in self.transforms}
        for node, value in self.schedule.constants.items():
            if isinstance(value, Tensor) and value.is_complex():
                self.register_buffer(f"{node.name}_real", value.real.resolve_neg().contiguous())
                self.register_buffer(f"{node.name}_imag", value.imag.resolve_neg().contiguous())
            elif isinstance(value, Tensor):
                self.register_buffer(f"{node.name}_real", value.resolve_neg().contiguous())

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = {node: self._constant(node, value) for node, value in self.schedule.constants.items()}
        for node, tensor in zip(self.schedule.inputs, inputs, strict=True):
            with tracing_from(self.origins[node]):
                values[node] = FORMULAS["view_as_complex"](tensor) if is_complex(node.meta["val"]) else tensor
        for node in self.schedule.steps:
            with tracing_from(self.origins[node]):
                try:
                    values[node] = self._run(node, *map_arg((node.args, node.kwargs), values.__getitem__))
                except UnsupportedError as error:
                    raise self._refusal(node, error) from error
                except (RuntimeError, TypeError, ValueError) as error:  # a form of it that its rule does not expect
                    reason = UnsupportedError(f"cannot be rewritten ({first_line(error)[:160]})")
                    raise self._refusal(node, reason) from error
        outputs = []
        for node in self.schedule.outputs:
            with tracing_from(self.origins[node]):
                outputs.append(force(Stacked(values[node], -1) if is_complex(values[node]) else values[node]))
        return tuple(outputs)

    def _constant(self, node: fx.Node, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if node in self.schedule.zeros:
            return Patchwork(value.shape, value.dtype)
        real = getattr(self, f"{node.name}_real")
        return Pair(real, getattr(self, f"{node.name}_imag")) if value.is_complex() else real

    def _run(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op: Any = node.target
        name, result = operator_name(node), node.meta.get("val")
        if name == "getitem":
            return op(*args)
        if getattr(op, "namespace", None) != "aten":
            if is_complex([result, *args]):
                raise UnsupportedError("has no form for complex tensors")
            return op(*force(args), **kwargs)
        dtype: Any = getattr(result, "dtype", None)
        if name in TRANSFORMS:
            return begin_transform(self.lowering, self.fills[node], name, *args)
        if name in ZEROS:
            return zeros(name, args, dtype)
        if name in SHORTCUTS and (value := SHORTCUTS[name](*args, **kwargs)) is not None:
            return value
        if op in (aten.view.default, aten._unsafe_view.default):
            op = aten.reshape.default  # the parts need not have the strides that the complex tensor had

        def dense(*operands: Any) -> Any:
            options = {key: force(option) for key, option in kwargs.items()}
            if self.careful and name == "abs" and is_complex(operands):
                return elementary.hypot(operands[0].real, operands[0].imag)
            if is_complex([result, *operands]):
                return apply_rule(op, operands, options, dtype)
            if dtype and dtype.is_floating_point and (formula := _formula(node, self.careful)):
                with tracing_from(replace(self.origins[node], fp32=True)):
                    return elementary.apply_formula(formula, dtype, *operands, **options)
            return op(*operands, **options)

        halved = on_halves(dense, args) if dtype and keeps_symmetry(op, args, kwargs) else None
        return halved or dense(*force(args))

    def _refusal(self, node: fx.Node, error: UnsupportedError) -> DgdeployError:
        place = self.origins[node].place
        if node in self.transforms:
            remedy = "Keep the batch on the first axis and transform the others, or export a fixed batch."
            return DgdeployError(f"The FFT{place} {error}", remedy)
        return DgdeployError(f"The operator {node.target}{place} {error}", "Write that step on `.real` and `.imag`.")


def _formula(node: fx.Node, careful: bool) -> str | None:
    """The name of the formula that stands in for a real operator."""
    name = "floor_divide" if node.kwargs.get("rounding_mode") == "floor" else operator_name(node)
    if name == "sigmoid" and not (careful or tail_matters(node)):
        return None
    return name if elementary.has_formula(name) else None
