"""Real functions whose usual ONNX form overflows, loses small values, or has no kernel in ONNX Runtime on CUDA.

Each has the signature of the ATen operator that it stands for, and is accurate to a few units in FP32's last place.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# atan(a) is the integral of a / (1 + a^2 t^2) from 0 to 1. Up to a = 1, five Gauss points give it to 3e-8.
_POINTS, _WEIGHTS = (column[5:].tolist() for column in np.polynomial.legendre.leggauss(10))
ERFC_TAIL, ERFC_DEPTH = 1.5, 24  # where the continued fraction takes over, and the terms that it needs there


def atan2(y: Tensor, x: Tensor, *, signed_zero: bool = True) -> Tensor:
    """0 at the origin. On the negative axis it is pi, or with `signed_zero` -pi where y is -0, as in PyTorch."""
    rise, run = y.abs(), x.abs()
    slope = torch.minimum(rise, run) / torch.maximum(rise, run).clamp(min=torch.finfo(torch.float32).tiny)
    square = slope * slope
    terms = [torch.div(weight / point**2, square + point**-2) for point, weight in zip(_POINTS, _WEIGHTS, strict=True)]
    angle = slope * reduce(torch.add, terms)
    # Each of these reflects the angle or leaves it. `Where` would take several times as long on a CPU.
    angle = (angle - (rise > run).to(angle.dtype) * (math.pi / 2)).abs()
    angle = (angle - (x < 0).to(angle.dtype) * math.pi).abs()
    return angle * (((y.reciprocal() if signed_zero else y) < 0).to(angle.dtype) * -2 + 1)


def log1p(x: Tensor) -> Tensor:
    """Adds back what the sum with 1 rounded away."""
    small = x.clamp(-0.5, 1.0)
    return (x + 1).log() + (small - ((small + 1) - 1))


def expm1(x: Tensor) -> Tensor:
    return (x * 0.5).tanh() * (x.exp() + 1)


def cosh(x: Tensor) -> Tensor:
    root = (x.abs() * 0.5).exp()  # exp(x) overflows a little before cosh(x) does
    half = root * 0.5 * root
    return half + 0.25 / half


def sinh(x: Tensor) -> Tensor:
    return x.tanh() * cosh(x)


def logaddexp(x: Tensor, y: Tensor) -> Tensor:
    gap = torch.where(x == y, 0.0, (x - y).abs())  # both may be infinite
    return torch.maximum(x, y) + log1p((-gap).exp())


def scan(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A cumulative operator, by doubling: after each step, an entry covers twice as many."""
    size, span = x.shape[dim], 1
    while span < size:
        later = combine(x.narrow(dim, span, size - span), x.narrow(dim, 0, size - span))
        x, span = torch.cat([x.narrow(dim, 0, span), later], dim), span * 2
    return x


def _cosine_of(sine: Tensor) -> Tensor:
    return ((1 - sine) * (1 + sine)).sqrt()


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    inverse = size.reciprocal()
    return x.sign() * log1p(size + size / (inverse + (inverse * inverse + 1).sqrt()))


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return (x.relu() + expm1(x.clamp(max=0) * input_scale) * alpha) * scale


def hypot(x: Tensor, y: Tensor) -> Tensor:
    larger, smaller = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    ratio = torch.where(larger == smaller, 1.0, smaller / larger)
    return larger * (ratio * ratio + 1).sqrt()


def _erfcx_of_tail(x: Tensor) -> Tensor:
    """Laplace's continued fraction."""
    fraction = x
    for step in range(ERFC_DEPTH, 0, -1):
        fraction = x + torch.div(step / 2, fraction)
    return torch.div(math.pi**-0.5, fraction)


def _erfc(x: Tensor) -> Tensor:
    return torch.where(x > ERFC_TAIL, _erfcx_of_tail(x) * (-x * x).exp(), 1 - x.erf())


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    """`x - floor(x / y) * y` loses a large x, and may fall on the wrong side of a multiple."""
    rest = x.fmod(y)
    return torch.where(rest.sign() * y < 0, rest + y, rest)


def _floor_divide(x: Tensor, y: Tensor, rounding_mode: str = "floor") -> Tensor:
    return torch.where(y == 0, x / y, ((x - _remainder(x, y)) / y).round())


def _sigmoid(x: Tensor) -> Tensor:
    """ONNX Runtime's own is right to 1e-7, and so has no correct digit below that."""
    return ((-x).exp() + 1).reciprocal()


UNARY: dict[str, Callable[..., Tensor]] = {
    "acos": lambda x: atan2(_cosine_of(x), x, signed_zero=False),
    "acosh": lambda x: log1p((x - 1) + (x - 1).sqrt() * (x + 1).sqrt()),
    "asin": lambda x: atan2(x, _cosine_of(x), signed_zero=False),
    "asinh": _asinh,
    "atan": lambda x: atan2(x, x.new_ones(()), signed_zero=False),
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "cosh": cosh,
    "elu": _elu,
    "erfc": _erfc,
    "expm1": expm1,
    "log1p": log1p,
    "log_sigmoid": lambda x: -F.softplus(-x),
    "logcumsumexp": lambda x, dim: scan(x, dim, logaddexp),
    "selu": lambda x: _elu(x, 1.6732632423543772, 1.0507009873554805),
    "sigmoid": _sigmoid,
    "sinh": sinh,
    "special_erfcx": lambda x: torch.where(x > ERFC_TAIL, _erfcx_of_tail(x), (1 - x.erf()) * (x * x).exp()),
    "tan": lambda x: x.sin() / x.cos(),
}
BINARY: dict[str, Callable[..., Tensor]] = {
    "atan2": atan2,
    "floor_divide": _floor_divide,
    "hypot": hypot,
    "logaddexp": logaddexp,
    "logaddexp2": lambda x, y: logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "remainder": _remainder,
    "special_xlog1py": lambda x, y: torch.where(x == 0, 0.0, x * log1p(y)),
}


def has_formula(name: str) -> bool:
    return name in UNARY or name in BINARY


def apply_formula(name: str, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Tensor:
    """Compute in FP32 or wider. `dtype` is that of the result."""
    wide, count = torch.promote_types(dtype, torch.float32), 2 if name in BINARY else 1
    operands = [x.to(wide) if isinstance(x, Tensor) else torch.full((), x, dtype=wide) for x in args[:count]]
    return (UNARY | BINARY)[name](*operands, *args[count:], **kwargs).to(dtype)
