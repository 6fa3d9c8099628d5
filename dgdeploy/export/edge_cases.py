"""Checking an export on constant, silent, loud and quiet inputs, and on a second call.

On such inputs many a correct model gives only rounding noise, or nothing finite. So an output counts only where PyTorch
is finite, and gives the same in FP32 as in FP64.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.parity.report import ParityReport
from dgdeploy.runtime.backends.base import Tensors
from dgdeploy.runtime.session import Session

# Powers of two change no digit, so they bring no new ties.
CASES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": lambda x: np.full_like(x, 0.15 * x.min() + 0.85 * x.max()),
    "silent": np.zeros_like,
    "loud": lambda x: x * 2**8,
    "quiet": lambda x: x * 2**-16,
}
BEYOND_FP16 = ("loud", "quiet")
ROUNDING = {"fp32": 2.0**-24, "fp16": 2.0**-11}
AGREEMENT = 0.1  # of the tolerance: the most by which PyTorch may differ from itself
FP64_RUNS = 3  # one may break a few ties as FP32 did, by chance
HEADROOM = 100  # a runtime's sums may round so many times worse than PyTorch's did

# Parts of the names of functions that add up or rank their input, which a runtime may do in any order.
SUMS = ("sum", "mean", "var", "std", "norm", "pool", "conv", "mm", "linear", "matmul", "interpolate", "upsample")
RANKS = ("sort", "topk", "max", "min", "median", "kthvalue")
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def check_edge_cases(report: ParityReport, reference: Session, candidate: Session, feeds: Tensors) -> None:
    """Add to a report that has passed on `feeds`."""
    usual = reference.run(feeds)
    has_real_input = any(array.dtype.kind == "f" for array in feeds.values())
    for case, change in CASES.items() if has_real_input else ():
        if case in BEYOND_FP16 and report.precision == "fp16":
            continue
        changed = {name: np.asarray(change(x)) if x.dtype.kind == "f" else x for name, x in feeds.items()}
        # An output that all but vanishes is measured against its usual size, unless the input has vanished too.
        floors = {name: 0.0 if case == "quiet" else _largest(output) for name, output in usual.items()}
        errors = _errors(report, reference, candidate, changed, floors)
        if errors:
            report.edge_cases.append(case)
        for name, error in errors.items():
            if error > report.tolerance:
                miss = f"is off by {error:.1e} of its scale" if error < math.inf else "is not finite"
                report.failures.append(f"The output {name!r} {miss} {on_input(case)}.")


def on_input(case: str) -> str:
    return f"on a {case} input"


def check_second_call(report: ParityReport, reference: Session, feeds: Tensors, first: Tensors) -> None:
    """`first` is what PyTorch gave for `feeds` before any other call. This finds state that is outside the model."""
    for name, output in reference.run(feeds).items():
        if _error(first[name], output, 0.0) > report.tolerance:
            report.failures.append(
                f"PyTorch gives another {name!r} on a second call, so the model draws noise or keeps state."
            )


def _errors(
    report: ParityReport, reference: Session, candidate: Session, feeds: Tensors, floors: dict[str, float]
) -> dict[str, float]:
    """Of the outputs that can be compared."""
    try:
        expected = reference.run(feeds)
    except DgdeployError:  # the model refuses such an input itself
        return {}
    actual = candidate.run(feeds)
    defined = [name for name, output in expected.items() if np.isfinite(output).any()]
    errors = {name: _error(expected[name], actual[name], floors[name]) for name in defined}
    if misses := [name for name in errors if errors[name] > report.tolerance]:
        wide: list[Tensors] = []
        with suppress(DgdeployError), _InFp64(ROUNDING[report.precision]):  # some operators have no FP64 form
            wide = [reference.run(feeds) for _ in range(FP64_RUNS)]
        for name in misses:
            own = max((_error(expected[name], run[name], floors[name]) for run in wide), default=math.inf)
            if own > AGREEMENT * report.tolerance or errors[name] < HEADROOM * own:
                del errors[name]
    return errors


def _error(expected: np.ndarray, actual: np.ndarray, floor: float) -> float:
    """Over the finite part of `expected`, as a share of its largest magnitude or of `floor`."""
    if expected.shape != actual.shape:
        return math.inf
    finite = np.isfinite(expected)
    gaps = np.abs(expected[finite].astype(np.float64) - actual[finite])
    return _largest(gaps) / (max(_largest(expected), floor) or 1) if np.isfinite(gaps).all() else math.inf


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))


class _InFp64(TorchFunctionMode):
    """Runs a model in FP64, with what a runtime is free to choose chosen at random.

    On a constant input, FP32 and FP64 can agree only because both break ties alike, or round equal sums alike.
    """

    def __init__(self, rounding: float) -> None:
        super().__init__()
        self._rounding = rounding
        self._generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = pytree.tree_map(_widened, (args, kwargs or {}))
        name = getattr(func, "__name__", "").partition(".")[0]
        x = args[0] if args and isinstance(args[0], Tensor) and args[0].dtype in WIDER.values() else None
        if x is None or name.endswith("_"):
            return _widened(func(*args, **kwargs))
        if any(part in name for part in SUMS):
            x = x + x * self._noise(x, self._rounding)
        elif any(part in name for part in RANKS):
            x = x.nan_to_num(0, 0, 0)  # NaN has no agreed rank, and infinities tie
            x = x + self._noise(x, self._rounding * float(x.abs().max()) + 1e-100)
        elif name == "angle":  # the side of the negative axis, and the sign of a zero
            x = x + x * self._noise(x, self._rounding) + 0.0
        elif name in ("atan2", "arctan2"):
            x, args = x + args[1] * self._noise(x, self._rounding), (x, args[1] + 0.0)
        result = _widened(func(x, *args[1:], **kwargs))
        return result + self._noise(result, self._rounding) if name == "sigmoid" else result

    def _noise(self, like: Tensor, size: float) -> Tensor:
        return torch.randn(like.shape, dtype=like.dtype, generator=self._generator) * size


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(WIDER.get(value.dtype, value.dtype))
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value
