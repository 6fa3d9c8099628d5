"""The contract that every lowering meets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from dgdeploy.export.rewriting.values import Dense, Pair
from dgdeploy.nn import in_form


@dataclass(frozen=True)
class Axis:
    dim: int  # counted from the end
    length: int
    inputs: tuple[int, ...]  # the position of each entry of the signal, ascending; all others are zero
    outputs: tuple[int, ...]  # the positions wanted, in the order wanted


@dataclass(frozen=True)
class Transform:
    """`scale * sum(x[n] * exp(-2 pi i k n / length))` along each axis, with the opposite sign if `inverse`."""

    axes: tuple[Axis, ...]
    inverse: bool
    scale: float
    real_output: bool  # as in `irfftn`: an inverse whose last axis holds half of a spectrum


class Lowering(ABC):
    """One instance serves one export."""

    def prepare(self, model: nn.Module) -> nn.Module:
        """The model to trace in place of one that has DAC's layers."""
        return in_form(model, "fft")

    @abstractmethod
    def transform(self, signal: Dense, transform: Transform) -> Dense:
        """Compute a transform with real, exportable operators. A real tensor stands for a real signal.

        The result is a Pair unless `real_output`. A real signal's self-conjugate bins must have an imaginary
        part of exactly zero.
        """

    def finish(self, model: ir.Model) -> None:  # noqa: B027 - most lowerings emit standard nodes only
        """Complete the optimised graph, such as with the functions that its nodes call."""


def with_exact_zeros(spectrum: Pair, transform: Transform) -> Pair:
    """Clear the rounding noise from the imaginary part of a real signal's self-conjugate bins."""
    masks = [along(2 * np.array(axis.outputs) % axis.length == 0, axis.dim) for axis in transform.axes]
    self_conjugate = torch.from_numpy(np.array(reduce(np.logical_and, masks)))
    return Pair(spectrum.real, torch.where(self_conjugate, 0.0, spectrum.imag))


def along(table: np.ndarray, dim: int) -> np.ndarray:
    """Shape a table so that, in broadcasting, its last axis meets `dim`."""
    return table.reshape(table.shape + (1,) * (-dim - 1))
