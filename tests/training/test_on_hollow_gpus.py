"""Training through PyTorch's real CUDA dispatch, autocast and autograd. The values mean nothing."""

import pytest
import torch

from dgdeploy.training.methods import METHODS
from tests.hollow_cuda import ADA, TURING, count, on_hollow_gpus
from tests.training.learners import LABELS, make_learner, pixels


def waits_in(function, *arguments):
    before = count("waits")
    function(*arguments)
    return count("waits") - before


def step_and_resume(device, method):
    with torch.cuda.device(device):
        first, resumed = (make_learner(device, method=method, mixed_precision=True, average_from=0) for _ in range(2))
        first.learn(0, pixels(), LABELS)  # which may upload constants
        waits = [waits_in(first.learn, 1, pixels(), LABELS)]
        saved = first.state()
        resumed.restore(saved)
        waits += [waits_in(resumed.learn, 2, pixels(), LABELS), waits_in(resumed.outputs, pixels())]
        return resumed.half_type, "loss_scale" in saved, waits, waits_in(resumed.state)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("device", "half_type"), [(ADA, torch.bfloat16), (TURING, torch.float16)], ids=["bf16", "fp16"]
)
def test_a_step_and_a_resumed_step_never_wait_for_the_gpu(method, device, half_type):
    used, scales_loss, waits, waits_in_saving = on_hollow_gpus(step_and_resume, device, method)
    assert (used, scales_loss) == (half_type, half_type == torch.float16)
    assert waits == [0, 0, 0]
    assert waits_in_saving > 0  # so waits are seen
