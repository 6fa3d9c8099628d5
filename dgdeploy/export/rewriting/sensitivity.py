"""Finding the values whose rounding noise a model magnifies. Only those are worth the time that more care takes."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import fx

from dgdeploy.export.origins import TRANSFORMS, Origin, operator_name

# Pointwise operators that leave noise small beside the largest value.
GENTLE = frozenset(
    """
    abs add sub rsub mul neg square clone conj_physical where masked_fill lerp addcmul isnan isinf isfinite
    relu leaky_relu gelu silu mish softplus softshrink elu
    """.split()  # noqa: SIM905
)
POLES = frozenset({"log", "log2", "log10", "reciprocal", "rsqrt"})
GUARDS = frozenset({"clamp", "clamp_min", "clip", "maximum", "max", "amax", "sum", "mean", "angle", "atan2", "sgn"})
REPAIRS = frozenset({"where", "nan_to_num", "masked_fill", "index_put"})
LAYERS = ("conv", "linear", "mm", "matmul")
TINY = 1e-18  # its square is still a normal number


def empty_bin_value(transform: fx.Node, origins: Mapping[fx.Node, Origin], always: bool) -> float | None:
    """What to put in the bins that hold only noise. None if nothing that reads them minds, unless `always`.

    It is zero, unless the model would then divide by zero: PyTorch's own noise often spares it that.
    """

    def stays_bare(user: fx.Node, _: fx.Node) -> bool:
        """Outside a spectrum, a layer or a residual sum buries the noise under other values."""
        is_sum = operator_name(user) in ("add", "sub") and len(user.all_input_nodes) > 1
        return origins[user].fp32 or not (is_sum or any(part in operator_name(user) for part in LAYERS))

    if not always and not any(_magnifies(*use) for use in _uses(transform, stays_bare)):
        return None
    return TINY if _meets_a_bare_pole(transform) else 0.0


def tail_matters(sigmoid: fx.Node) -> bool:
    """Whether it is an output, or a logarithm, a root or a division reads it, as in `log(mask * power + eps)`."""
    if any(user.op == "output" for user in sigmoid.users):
        return True
    uses = _uses(sigmoid, lambda user, _: _is_pointwise(user))
    return any(_is_pole(*use) or operator_name(use[0]) in ("sqrt", "logit") or _exponent(use[0]) < 1 for use in uses)


def _uses(start: fx.Node, passes: Callable[[fx.Node, fx.Node], bool]) -> Iterator[tuple[fx.Node, fx.Node]]:
    """Each reader of what comes of `start`, and what it reads. The search goes on where `passes` holds."""
    reached, waiting = {start}, [start]
    while waiting:
        source = waiting.pop()
        for user in source.users:
            yield user, source
            if user not in reached and not operator_name(user).startswith("sym_") and passes(user, source):
                reached.add(user)
                waiting.append(user)


def _is_pointwise(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _exponent(node: fx.Node) -> float:
    return node.args[1] if operator_name(node) == "pow" and isinstance(node.args[1], int | float) else 1


def _is_pole(user: fx.Node, source: fx.Node) -> bool:
    name = operator_name(user)
    return name in POLES or (name == "div" and user.args[1] is source) or _exponent(user) < 0


def _magnifies(user: fx.Node, source: fx.Node) -> bool:
    name = operator_name(user)
    if name in ("div", "pow"):
        return user.args[1] is source or _exponent(user) < 1
    return name in ("angle", "softmax", "log_softmax") or (_is_pointwise(user) and name not in GENTLE)


def _meets_a_bare_pole(spectrum: fx.Node) -> bool:
    def keeps_zero(user: fx.Node, _: fx.Node) -> bool:
        adds_a_number = operator_name(user) == "add" and len(user.all_input_nodes) == 1
        return not (operator_name(user) in TRANSFORMS or adds_a_number or operator_name(user) in GUARDS)

    uses = list(_uses(spectrum, keeps_zero))
    return any(_is_pole(*use) for use in uses) and not any(operator_name(user) in REPAIRS for user, _ in uses)
