"""Real functions are compared value by value, since an error in a small value hides behind an output's largest."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from dgdeploy.export.rewriting import elementary
from tests.fft import graph_of, run_graph

SIZES = torch.cat([torch.logspace(-12, 6, 500), torch.linspace(0, 3, 301), 1 - torch.logspace(-7, -1, 20)])
X = torch.stack([SIZES, -SIZES])

FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")},
    **{name: getattr(torch, name) for name in ("tan", "arctan", "expm1", "log1p", "signbit")},
    **{name: getattr(F, name) for name in ("elu", "selu", "logsigmoid")},
    "celu": lambda x: F.celu(x, 0.5),
    "erfc": lambda x: x.clamp(max=3.0).erfc(),
    "erfcx": lambda x: torch.special.erfcx(x.abs()),
    "xlog1py": lambda x: torch.special.xlog1py(x, x),
    "logaddexp": lambda x: torch.logaddexp(x.abs(), x.abs() * 0.9),
    "logaddexp of nothing": lambda x: torch.logaddexp((x * 0).log(), (x * 0).log()),
    "logaddexp2": lambda x: torch.logaddexp2(x.abs(), x),
    "logcumsumexp": lambda x: torch.stack([x.abs(), x * 0.5, x.abs() * 2], -1).logcumsumexp(-1),
    "log of a sigmoid": lambda x: ((-x.abs()).sigmoid() + 1e-30).log(),
    "hypot": lambda x: torch.hypot(x * 1e-15, x * 1e-16) + torch.hypot(x * 1e20, x),
    "remainder": lambda x: x % 0.7,
    "floor_divide": lambda x: x // 0.1 + torch.div(x, -0.3, rounding_mode="floor"),
    "complex log1p": lambda x: torch.complex(x.abs(), x).log1p().real,
    "complex expm1": lambda x: torch.complex(x.tanh(), x.tanh() * 0.5).expm1().real,
    "clamps that do not overlap": lambda x: x.clamp(-1.0, 0.0).clamp(1.0, 2.0) + x.clamp(-2.0, -1.0).relu(),
    "a factor next to 1": lambda x: x * (1 - 1e-6) - x,
    "a divisor next to 1": lambda x: x / (1 + 1e-6) - x,
}


def test_each_value_is_right_to_its_own_size():
    outputs = run_graph(graph_of(lambda x: [function(x) for function in FUNCTIONS.values()], X), X)
    for (name, function), actual in zip(FUNCTIONS.items(), outputs, strict=True):
        np.testing.assert_allclose(actual * 1.0, function(X).numpy() * 1.0, rtol=1e-5, atol=1e-37, err_msg=name)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(*[st.floats(-(2.0**100), 2.0**100, width=32, allow_subnormal=False)] * 2)
def test_a_phase_is_right_to_rounding(y, x):
    x = x + 0.0  # the angle of zero is 0, whatever its sign
    actual = elementary.atan2(torch.tensor(y), torch.tensor(x))
    np.testing.assert_allclose(actual, np.arctan2(y, x), rtol=3e-7, atol=1e-37)
