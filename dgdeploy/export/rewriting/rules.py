"""How each ATen operator acts on pairs. An operator without a rule is first decomposed into those that have one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dgdeploy.export.rewriting import arithmetic as ar
from dgdeploy.export.rewriting.values import Pair, UnsupportedError, as_pair, cast, is_complex

# Operators that move, fill or add up their data, and so treat the two parts alike.
LINEAR = frozenset(
    """
    alias clone contiguous detach lift_fresh_copy resolve_conj resolve_neg neg
    view _unsafe_view reshape permute transpose t squeeze unsqueeze expand repeat flip roll diagonal unfold
    slice select split split_with_sizes unbind cat stack slice_scatter select_scatter diagonal_scatter tril triu
    index index_select gather index_put index_add index_copy index_fill scatter scatter_add where masked_fill
    constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    sum mean cumsum trace fill full full_like new_full scalar_tensor
    """.split()  # noqa: SIM905
)
# The arguments of those operators that hold data, as against indices, masks and sizes.
DATA_ARGUMENTS = frozenset({"self", "input", "other", "src", "source", "tensors", "values", "value", "fill_value", "s"})
BILINEAR = frozenset({"mm", "bmm", "mv", "dot", "matmul", "outer"})


def _linear_layer(x: Any, weight: Any, bias: Any = None) -> Pair:
    product = ar.multiply(x, weight, torch.nn.functional.linear)
    return product if bias is None else ar.add(product, bias)


def _added(product: Callable[..., Tensor]) -> Callable[..., Pair]:
    def added(base: Any, x: Any, y: Any, beta: Any = 1, alpha: Any = 1) -> Pair:
        kept = ar.multiply(base, beta) if beta else 0.0  # with a beta of 0, `base` may hold anything
        return ar.add(kept, ar.multiply(x, y, product), alpha)

    return added


def _variance(z: Pair, *args: Any, **kwargs: Any) -> Tensor:
    return torch.var(z.real, *args, **kwargs) + torch.var(z.imag, *args, **kwargs)


FORMULAS: dict[str, Callable[..., Any]] = {
    "complex": ar.pair,
    "view_as_complex": lambda x: Pair(x.select(-1, 0), x.select(-1, 1)),
    "_to_copy": lambda value, **_: as_pair(value),  # `apply_rule` casts
    "_conj": Pair.conj,
    "conj_physical": Pair.conj,
    "_conj_physical": Pair.conj,
    "add": ar.add,
    "sub": ar.subtract,
    "rsub": lambda first, second, alpha=1: ar.subtract(second, first, alpha),
    "mul": ar.multiply,
    "div": ar.divide,
    "reciprocal": lambda z: ar.divide(1.0, z),
    "linear": _linear_layer,
    "addmm": _added(torch.mm),
    "addmv": _added(torch.mv),
    "baddbmm": _added(torch.bmm),
    "abs": ar.magnitude,
    "angle": ar.angle,
    "polar": ar.polar,
    "sgn": ar.sign,
    "exp": ar.exp,
    "exp2": lambda z: ar.power(2, z),
    "expm1": ar.expm1,
    "log": ar.log,
    "log1p": ar.log1p,
    "log2": lambda z: ar.divide(ar.log(z), math.log(2)),
    "log10": lambda z: ar.divide(ar.log(z), math.log(10)),
    "pow": ar.power,
    "sqrt": lambda z: ar.power(z, 0.5),
    "rsqrt": lambda z: ar.power(z, -0.5),
    "cosh": ar.cosh,
    "sinh": ar.sinh,
    "tanh": ar.tanh,
    "cos": ar.rotated(ar.cosh, 1),
    "sin": ar.rotated(ar.sinh, -1j),
    "tan": ar.rotated(ar.tanh, -1j),
    "sigmoid": lambda z: ar.add(0.5, ar.tanh(ar.multiply(z, 0.5)), 0.5),
    "eq": ar.equal,
    "ne": lambda first, second: ~ar.equal(first, second),
    "logical_not": lambda z: ar.equal(z, 0),
    "isnan": lambda z: z.real.isnan() | z.imag.isnan(),
    "isinf": lambda z: z.real.isinf() | z.imag.isinf(),
    "isfinite": lambda z: z.real.isfinite() & z.imag.isfinite(),
    "linalg_vector_norm": lambda z, *args, dtype=None: torch.linalg.vector_norm(ar.magnitude(z), *args),
    "var": _variance,
    "std": lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
}


def has_rule(name: str) -> bool:
    return name in FORMULAS or name in LINEAR or name in BILINEAR


def apply_rule(op: Any, args: Sequence[Any], kwargs: dict[str, Any], dtype: torch.dtype | None) -> Any:
    """Run an operator that reads or makes complex values. `dtype` is that of its result, if that is one tensor."""
    name = op.overloadpacket.__name__
    if name in FORMULAS:
        result = FORMULAS[name](*args, **kwargs)
    elif name in BILINEAR:
        result = ar.multiply(args[0], args[1], op)
    elif name in LINEAR and op is not torch.ops.aten.view.dtype and "reduce" not in kwargs:
        result = _on_each_part(op, args, kwargs)
    else:
        raise UnsupportedError("has no form for complex tensors")
    return cast(result, dtype) if dtype else result


def _on_each_part(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    names = [argument.name for argument in op._schema.arguments]

    def run(part: int) -> Any:
        def converted(name: str, value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return value.to_real()
            if name in DATA_ARGUMENTS:
                return _part_of(value, part)
            if is_complex(value):
                raise UnsupportedError(f"has no form for a complex `{name}`")
            return value

        return op(*map(converted, names, args), **{name: converted(name, value) for name, value in kwargs.items()})

    real, imag = run(0), run(1)
    return Pair(real, imag) if isinstance(real, Tensor) else list(map(Pair, real, imag))


def _part_of(value: Any, part: int) -> Any:
    if isinstance(value, list):
        return [_part_of(item, part) for item in value]
    if (found := ar.parts(value)[part]) is not None:
        return found
    return torch.zeros_like(value) if isinstance(value, Tensor) else 0.0
