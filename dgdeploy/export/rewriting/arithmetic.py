"""Complex arithmetic in real operators. An operand is a Pair, a real tensor or a number."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgdeploy.export.rewriting import elementary
from dgdeploy.export.rewriting.values import Pair, same_shape

MOST_MULTIPLICATIONS = 16  # whole powers up to this are exact at zero, and need no logarithm


def parts(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts. None stands for a part that is known to be zero, and costs no operator."""
    if isinstance(value, Pair):
        return value.real, value.imag
    if isinstance(value, complex):
        return (value.real or None, value.imag) if value.imag else (value.real, None)
    return value, None


def pair(real: Any, imag: Any) -> Pair:
    """Complete a result whose parts differ in shape or type, or of which one is a number or None."""
    like = real if isinstance(real, Tensor) else imag
    like = like if like.is_floating_point() else like.float()
    real, imag = (part if isinstance(part, Tensor) else torch.full_like(like, part or 0) for part in (real, imag))
    return Pair(real, imag) if same_shape(real.shape, imag.shape) else Pair(*torch.broadcast_tensors(real, imag))


def add(first: Any, second: Any, alpha: Any = 1) -> Pair:
    (a, b), (c, d) = parts(first), parts(_scaled(second, alpha))
    return pair(_plus(a, c), _plus(b, d))


def subtract(first: Any, second: Any, alpha: Any = 1) -> Pair:
    (a, b), (c, d) = parts(first), parts(_scaled(second, alpha))
    return pair(_minus(a, c), _minus(b, d))


def multiply(first: Any, second: Any, product: Callable[[Any, Any], Any] = operator.mul) -> Pair:
    """Any bilinear `product` of real operands, extended to complex ones."""

    def times(x: Any, y: Any) -> Any:
        return None if x is None or y is None else product(x, y)

    (a, b), (c, d) = parts(first), parts(second)
    return pair(_minus(times(a, c), times(b, d)), _plus(times(a, d), times(b, c)))


def divide(first: Any, second: Any) -> Pair:
    if isinstance(second, complex):
        return multiply(first, 1 / second)
    if not isinstance(second, Pair):
        return multiply(first, second, operator.truediv)
    # Scaled first, since the square of a divisor leaves the range of FP32 long before the quotient does.
    size = torch.maximum(second.real.abs(), second.imag.abs())
    unit = second.map(lambda part: part / size)
    return divide(multiply(first, unit.conj()), squared_magnitude(unit) * size)


def squared_magnitude(z: Pair) -> Tensor:
    return z.real * z.real + z.imag * z.imag


def magnitude(z: Pair) -> Tensor:
    return squared_magnitude(z).sqrt()


def angle(z: Pair) -> Tensor:
    return elementary.atan2(z.imag, z.real)


def polar(amplitude: Any, phase: Tensor) -> Pair:
    return pair(amplitude * phase.cos(), amplitude * phase.sin())


def with_phase_of(amplitude: Any, z: Pair) -> Pair:
    """`polar(amplitude, angle(z))` without trigonometry."""
    size = magnitude(z)
    at_origin = (size == 0).to(size.dtype)  # moves the origin to 1, whose angle is also 0
    gain = amplitude / (size + at_origin)
    return Pair((z.real + at_origin) * gain, z.imag * gain)


def sign(z: Pair) -> Pair:
    size = magnitude(z)
    return divide(z, torch.where(size == 0, 1.0, size))


def exp(z: Pair) -> Pair:
    return polar(z.real.exp(), z.imag)


def log(z: Pair) -> Pair:
    return Pair(magnitude(z).log(), angle(z))


def expm1(z: Pair) -> Pair:
    half_sine = (z.imag * 0.5).sin()
    return Pair(elementary.expm1(z.real) * z.imag.cos() - half_sine * half_sine * 2, z.real.exp() * z.imag.sin())


def log1p(z: Pair) -> Pair:
    whole = log(add(z, 1.0))
    near_zero = elementary.log1p(z.real * 2 + squared_magnitude(z)) * 0.5
    return Pair(torch.where(squared_magnitude(z) < 0.25, near_zero, whole.real), whole.imag)


def power(base: Any, exponent: Any) -> Pair:
    if isinstance(base, int | float | complex):
        return exp(multiply(exponent, complex(torch.tensor(complex(base), dtype=torch.complex128).log())))
    base = pair(*parts(base))
    if isinstance(exponent, int | float) and exponent == int(exponent) and abs(exponent) <= MOST_MULTIPLICATIONS:
        result = base if exponent else pair(torch.ones_like(base.real), None)
        for _ in range(abs(int(exponent)) - 1):
            result = multiply(result, base)
        return result if exponent >= 0 else divide(1.0, result)
    if isinstance(exponent, Pair | complex):
        at_origin = equal(base, 0)  # whose logarithm is infinite
        result = exp(multiply(log(Pair(torch.where(at_origin, 1.0, base.real), base.imag)), exponent))
        return result.map(lambda part: torch.where(at_origin, 0.0, part))
    return polar(magnitude(base) ** exponent, angle(base) * exponent)


def cosh(z: Pair) -> Pair:
    return Pair(elementary.cosh(z.real) * z.imag.cos(), elementary.sinh(z.real) * z.imag.sin())


def sinh(z: Pair) -> Pair:
    return Pair(elementary.sinh(z.real) * z.imag.cos(), elementary.cosh(z.real) * z.imag.sin())


def tanh(z: Pair) -> Pair:
    """By the addition formula, since sinh / cosh overflows where a spectrum is large."""
    hyperbolic, cos, sin = z.real.tanh(), z.imag.cos(), z.imag.sin()
    return divide(Pair(hyperbolic * cos, sin), Pair(cos, hyperbolic * sin))


def rotated(hyperbolic: Callable[[Pair], Pair], factor: complex) -> Callable[[Pair], Pair]:
    """A trigonometric function from its hyperbolic twin: sin(z) = -i sinh(iz)."""
    return lambda z: multiply(hyperbolic(multiply(z, 1j)), factor)


def equal(first: Any, second: Any) -> Tensor:
    (a, b), (c, d) = ([0.0 if part is None else part for part in parts(value)] for value in (first, second))
    same: Any = (a == c) & (b == d)  # a tensor, since one operand is
    return same


def _scaled(value: Any, factor: Any) -> Any:
    if factor == 1:
        return value
    return multiply(value, factor) if isinstance(value, Pair | Tensor) else value * factor


def _plus(x: Any, y: Any) -> Any:
    return y if x is None else x if y is None else x + y


def _minus(x: Any, y: Any) -> Any:
    return x if y is None else -y if x is None else x - y
