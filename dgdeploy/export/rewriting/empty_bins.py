"""Giving a spectrum exact zeros where it has only rounding noise.

An FFT's butterflies cancel exactly on a flat or evenly striped signal. A matrix product leaves noise of about 1e-7 of
the signal's sum, and a phase, a logarithm or a root makes that noise as large as a result.
"""

import torch

from dgdeploy.export.rewriting.arithmetic import squared_magnitude
from dgdeploy.export.rewriting.values import Dense, Pair, each_part

NOISE = 4  # in units of the last place; the matrices leave up to 1.7 on a flat signal


def without_noise(spectrum: Dense, dims: list[int], fill: float) -> Dense:
    """The first bin on each of `dims` must be that of frequency zero. An empty bin becomes `fill`.

    A bin's noise follows the mean power, and the sum along each axis, which is in the first bin of its row or column.
    """
    power = squared_magnitude(spectrum) if isinstance(spectrum, Pair) else spectrum * spectrum
    share = (NOISE * torch.finfo(power.dtype).eps) ** 2
    floor = power.mean(dims, keepdim=True) * share
    for dim in dims:
        floor = floor + power.narrow(dim, 0, 1) * share
    empty = (power < floor).to(power.dtype)
    # Faster than `where` on a CPU, and unlike a product with a mask it leaves no -0.
    cleared = each_part(spectrum, lambda part: part - part * empty)
    if not fill:
        return cleared
    return Pair(cleared.real + empty * fill, cleared.imag) if isinstance(cleared, Pair) else cleared + empty * fill
