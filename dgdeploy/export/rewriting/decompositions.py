"""Reducing a program to operators that have rules, and removing its in-place writes."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from dgdeploy.errors import DgdeployError, first_line
from dgdeploy.export.origins import Origin, source_line
from dgdeploy.export.rewriting.elementary import has_formula
from dgdeploy.export.rewriting.masks import assign_with_where
from dgdeploy.export.rewriting.rules import has_rule
from dgdeploy.export.rewriting.short_time import istft, stft
from dgdeploy.export.rewriting.shortcuts import SHORTCUTS, ZEROS
from dgdeploy.export.rewriting.substitutes import SUBSTITUTES
from dgdeploy.export.rewriting.values import is_complex

aten = torch.ops.aten

# Matrix products run faster than Einsum, and the rest are other names for operators with a rule or a formula.
TAKEN_APART = ("fft_", "einsum", "pad", "arc", "special_", "binary_cross_entropy_with_logits", "soft_margin_loss")


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Real operators stay whole, since the ONNX exporter has better forms for them than their pieces."""
    table: dict[Any, Callable[..., Any]] = {}
    for op, decomposition in torch.export.default_decompositions().items():
        name = op.overloadpacket.__name__
        if has_formula(name):
            continue
        if name.startswith(TAKEN_APART):
            table[op] = decomposition
        elif not (has_rule(name) or name in SHORTCUTS or name in ZEROS):
            table[op] = _only_if_complex(decomposition)
    table |= {
        aten.stft.default: stft,
        aten.stft.center: _centred_stft,
        aten.istft.default: istft,
    }
    try:
        program = program.run_decompositions(table | SUBSTITUTES)
    except DgdeployError:
        raise
    except Exception as error:  # whatever one of PyTorch's decompositions raises, with the node added to its text
        named = re.search(r"target=torch\.ops\.([\w.]+)", str(error))
        place = Origin(source=source_line(str(error))).place
        raise DgdeployError(
            f"PyTorch cannot decompose {f'the operator {named[1]}' if named else 'the model'}{place} "
            f"({first_line(error)[:160]})",
            "Write that step with simpler operators, or move it out of the model.",
        ) from error
    assign_with_where(program.graph)
    return program


def _only_if_complex(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        return decomposition(*args, **kwargs) if is_complex([*args, *kwargs.values()]) else NotImplemented

    return decompose


def _centred_stft(
    signal: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    *options: Any,
    **named_options: Any,
) -> Tensor:
    if center:
        signal = torch.nn.functional.pad(signal.unsqueeze(-2), (n_fft // 2,) * 2, pad_mode).squeeze(-2)
    return stft(signal, n_fft, hop_length, win_length, window, *options, **named_options)
