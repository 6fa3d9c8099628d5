"""A whole step of the real `Learner`, from pixels to new weights: DAC-SC in each form, and no DAC layers at all."""

from collections.abc import Callable
from itertools import accumulate, count

import numpy as np
import torch
from torch import nn

from benchmarks.images import CLASSES
from benchmarks.models import build, preprocessing
from benchmarks.peers import with_rfft2
from benchmarks.plan import Network, Plan
from benchmarks.timing import interleaved
from dgdeploy.data.patterns import generated_images
from dgdeploy.nn import in_form
from dgdeploy.runtime.backends.pytorch.device import torch_device
from dgdeploy.training import load_recipe
from dgdeploy.training.allocator import keeping_freed_memory
from dgdeploy.training.learner import Learner

ALLOWANCES = 2  # a step takes several times as long as inference


class Stepper:
    """Each call takes a step of the default recipe, and waits for it."""

    def __init__(self, model: nn.Module, network: Network, batch: int, device: str, method: str = "erm") -> None:
        recipe = load_recipe(backbone=network.backbone, image_size=network.side, batch_size=batch, method=method)
        self.learner = Learner(model, preprocessing(network), recipe, torch_device(device))
        self._pixels = torch.from_numpy(np.stack(generated_images(batch, network.side, network.side)))
        self._labels, self._steps = torch.arange(batch) % len(CLASSES), count()

    def __call__(self) -> float:
        return self.learner.learn(next(self._steps), self._pixels, self._labels).item()


def measure(plan: Plan) -> dict:
    return {device: _on_device(plan, device) for device in plan.devices}


def _on_device(plan: Plan, device: str) -> dict:
    network, batch = plan.sizes.large, max(plan.sizes.batches)
    models = {
        "dgdeploy": build(network),
        "limit": build(network, "none"),
        "paper's form": in_form(build(network), "fft"),
        "paper's form with rfft2": with_rfft2(build(network)),
    }
    steps = {name: Stepper(model, network, batch, device) for name, model in models.items()}
    peaks = {name: _weight_bytes(models[name]) + peak_tensor_bytes(step, device) for name, step in steps.items()}
    with keeping_freed_memory():  # as `train` does, and for the peers too
        times = interleaved(steps, plan.sizes.rounds, ALLOWANCES * plan.sizes.allowance)
    return {
        "batch_size": batch,
        "precision": str(steps["dgdeploy"].learner.half_type or torch.float32).removeprefix("torch."),
        "contenders": {name: {**times[name], "peak_bytes": peaks[name]} for name in steps},
    }


def peak_tensor_bytes(call: Callable[[], object], device: str) -> int:
    """The most that the tensors made by `call` hold at once, as PyTorch's allocator counts it."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (e.nbytes() for e in events if e.name() == "[memory]" and e.device_type().name == device.upper())
    return max(accumulate(changes))


def _weight_bytes(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in model.state_dict().values())
