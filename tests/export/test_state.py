"""State that an export would freeze is refused by name, and what only looks like state is not."""

from collections import deque
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from dgdeploy.errors import DgdeployError
from dgdeploy.export import to_onnx
from dgdeploy.export.state import require_no_state
from tests.fft import noise

SILENCE = torch.zeros(1, 8)
COUNTS = {"calls": 0}


class Keeper(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("line", torch.zeros(1, 80))
        self.last, self.calls, self.window = torch.zeros(1, 8), 0, None
        self.helper = SimpleNamespace(queue=deque([torch.zeros(1, 8)] * 5))
        self.history, self.recent = [], deque(maxlen=3000)
        self.register_buffer("peak", torch.tensor(32768.0))
        self.register_buffer("ticks", torch.tensor(0))

    def forward(self, x):
        return self.step(self, x)


def overlap(model, x):
    y = x + model.line[:, :8]
    model.line[:, :8] = x
    return y


def difference(model, x):
    y, model.last = x - model.last, x
    return y


def long_delay(model, x):
    model.line = torch.cat([model.line[:, 8:], x], 1)
    return model.line[:, :8]


def queue(model, x):
    model.helper.queue.append(x)
    return model.helper.queue.popleft()


def warm_up(model, x):
    model.calls += 1
    return x * 2 if model.calls > 100 else x


def first_frame(model, x):
    model.window = x if model.window is None else model.window
    return x - model.window


def once_full(model, x):
    model.recent.append(x)
    return x - model.recent[0] if len(model.recent) == model.recent.maxlen else x


def peak_hold(model, x):
    return x / model.peak.copy_(torch.maximum(model.peak, x.max()))


def lowest(model, x):
    model.last = torch.minimum(model.last, x)
    return x - model.last


def every_thousandth(model, x):
    model.calls += 1
    return x * 2 if model.calls % 1000 == 0 else x


def every_thousandth_tick(model, x):
    return x * (model.ticks.add_(1) % 1000 != 0)


def twentieth(model, x):
    model.calls += 1
    return x * 2 if model.calls == 20 else x


def global_warm_up(model, x):
    COUNTS["calls"] += 1
    return x * 2 if COUNTS["calls"] > 5000 else x


def statistics(model, x):
    COUNTS["calls"] += 1
    model.calls += 1
    model.last += (x - model.last) / model.calls
    model.peak.copy_(torch.maximum(model.peak, x.max()))
    if model.calls % 100 == 0:
        model.history.clear()
    model.history.append(x)
    return x * 2


def constrained(model, x):
    assert x.abs().max() <= 1
    return x * model.peak.clamp_(max=1)


def cache(model, x):
    model.window = torch.hann_window(8) if model.window is None else model.window
    return x * model.window


def scratch(model, x):
    model.line[:, :8] = x
    return model.line.cumsum(1)


def records(model, x):
    model.calls, model.last = model.calls + 1, x
    model.history.append(x.mean())
    return x + torch.randn_like(x)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (overlap, "line"),
        (difference, "last"),
        (long_delay, "line"),
        (queue, "helper.queue"),
        (warm_up, "calls"),
        (first_frame, "window"),
        (once_full, "recent'"),
        (peak_hold, "peak"),
        (lowest, "last"),
        (every_thousandth, "calls"),
        (every_thousandth_tick, "ticks"),
        (twentieth, "calls"),
    ],
)
def test_state_in_a_module_is_refused_by_name(step, name, tmp_path):
    model = Keeper(step)
    with pytest.raises(DgdeployError, match=f"keeps state between calls in '{name}"):
        to_onnx(model, (SILENCE,), tmp_path / "model.onnx", dynamic_batch=False)
    assert not list(tmp_path.iterdir()) and not model.line.any() and not model.calls


@pytest.mark.parametrize("step", [cache, scratch, records, statistics, constrained])
def test_what_no_later_output_reads_is_not_state(step):
    assert require_no_state(Keeper(step), (SILENCE,)) is None


def test_a_global_count_is_refused_by_name_and_put_back():
    before = COUNTS["calls"]
    with pytest.raises(DgdeployError, match=r"keeps state between calls in .COUNTS\['calls'\]"):
        require_no_state(Keeper(global_warm_up), (SILENCE,))
    assert COUNTS["calls"] == before + 1  # the call that fills any cache


def test_state_in_a_program_is_refused(tmp_path):
    program = torch.export.export(Keeper(overlap), (SILENCE,))
    with pytest.raises(DgdeployError, match="keeps state between calls in 'line'"):
        to_onnx(program, (SILENCE,), tmp_path / "model.onnx")
    assert not program.state_dict["line"].any()


class Step(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x, carry):
        return self.step(x, carry)


@pytest.mark.parametrize(
    ("step", "carry"),
    [
        (lambda x, carry: (x + carry, carry.copy_(x))[0], SILENCE),
        (lambda x, carry: carry.mul_(0.9).add_(x) * 2, SILENCE),
        (lambda x, carry: (x + carry["last"], carry.update(last=x * 2))[0], {"last": SILENCE}),
        (lambda x, carry: (x + carry[0], carry.append(x), carry.pop(0))[0], [SILENCE]),
    ],
)
def test_state_in_an_argument_is_refused_by_name(step, carry, tmp_path):
    with pytest.raises(DgdeployError, match="writes to its argument 'carry'"):
        to_onnx(Step(step), (noise(1, 8), carry), tmp_path / "model.onnx")


def test_an_argument_that_is_written_and_returned_exports(tmp_path):
    model = Step(lambda x, carry: (x + carry, carry.copy_(x * 2)))
    assert to_onnx(model, (noise(1, 8), SILENCE), tmp_path / "model.onnx").passed
