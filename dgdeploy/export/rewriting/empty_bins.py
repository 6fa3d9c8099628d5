"""Giving a spectrum exact zeros where it has only rounding noise.

An FFT's butterflies cancel exactly on a flat or evenly striped signal. A matrix product leaves noise of about 1e-7 of
the signal's sum, and a phase, a logarithm or a root makes that noise as large as a result.
"""

import math
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from dgdeploy.export.lowerings.base import Lowering, Transform, along
from dgdeploy.export.rewriting.arithmetic import squared_magnitude
from dgdeploy.export.rewriting.values import Dense, Pair, constant, each_part

NOISE = 4  # in units of the last place; the matrices leave up to 1.7 on a flat signal
NEGLIGIBLE = 1e-12  # of the power of a signal's sum


def transform_without_noise(signal: Dense, transform: Transform, lowering: Lowering, fill: float) -> Dense:
    """The first bin on each axis must be that of frequency zero. An empty bin becomes `fill`."""
    dims = [axis.dim for axis in transform.axes]
    if transform.real_output or any(len(axis.inputs) < axis.length for axis in transform.axes):
        return _cleared(lowering.transform(signal, transform), dims, fill)
    # The noise of a large offset would be as large as a small signal's real bins, so the mean goes round the product.
    mean = each_part(signal, lambda part: part.mean(dims, keepdim=True))
    centred = Pair(signal.real - mean.real, signal.imag - mean.imag) if isinstance(signal, Pair) else signal - mean.real
    total = each_part(mean, lambda part: part * (transform.scale * math.prod(axis.length for axis in transform.axes)))
    # By Parseval's theorem, since only some bins may be computed. It stays above zero, so that a flat signal is filled.
    mean_power = _power(centred).sum(dims, keepdim=True) * transform.scale**2 + _power(total) * NEGLIGIBLE
    spectrum = _cleared(lowering.transform(centred, transform), dims, fill, mean_power)
    masks = [along(np.array(axis.outputs) == 0, axis.dim) for axis in transform.axes]
    at_zero = constant(reduce(np.logical_and, masks), spectrum)
    imaginary = spectrum.imag + at_zero * total.imag if isinstance(total, Pair) else spectrum.imag
    return Pair(spectrum.real + at_zero * total.real, imaginary)


def _cleared(spectrum: Dense, dims: list[int], fill: float, mean_power: Tensor | None = None) -> Dense:
    """A bin's noise follows the mean power, and the sum along each axis: the first bin of its row or column."""
    power = _power(spectrum)
    share = (NOISE * torch.finfo(power.dtype).eps) ** 2
    floor = (power.mean(dims, keepdim=True) if mean_power is None else mean_power) * share
    for dim in dims:
        floor = floor + power.narrow(dim, 0, 1) * share
    empty = (power < floor).to(power.dtype)
    # Faster than `where` on a CPU, and unlike a product with a mask it leaves no -0.
    cleared = each_part(spectrum, lambda part: part - part * empty)
    if not fill:
        return cleared
    return Pair(cleared.real + empty * fill, cleared.imag) if isinstance(cleared, Pair) else cleared + empty * fill


def _power(values: Dense) -> Tensor:
    return squared_magnitude(values) if isinstance(values, Pair) else values * values
