"""A network with its method and optimisers: one training step, and the state that a checkpoint needs."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgdeploy.manifest import Preprocessing
from dgdeploy.nn.backbones import head_names
from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.nn.norms import SCNorm
from dgdeploy.runtime.backends.pytorch.backend import true_fp32
from dgdeploy.training.distributed.team import ALONE, Team
from dgdeploy.training.images.augment import augment
from dgdeploy.training.methods import METHODS
from dgdeploy.training.optimiser import Optimiser
from dgdeploy.training.precision import half_type
from dgdeploy.training.recipe import Recipe

RUNNING_STATISTICS = ("running_mean", "running_var")  # by name, since DAC's layers are not batch norms


class Learner:
    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, recipe: Recipe, device: torch.device, team: Team = ALONE
    ) -> None:
        self.network, self.recipe, self.device, self.team = network, recipe, device, team
        self.half_type = half_type(device, network, recipe.image_size) if recipe.mixed_precision else None
        self.classifier = ImageClassifier(network, preprocessing, "float")
        self.classifier.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        _seed_step(recipe.seed, recipe.steps)
        self.method = METHODS[recipe.method](self.classifier, recipe).to(device)
        self.method.team = team
        # What is validated and saved: the network itself, or the running average of its weights.
        self.deployed = ImageClassifier(copy.deepcopy(network) if recipe.average_from < 1 else network, preprocessing)
        self.deployed.to(device)
        self._loss, self._adversary_loss = self.method.loss, self.method.adversary_loss
        if recipe.compile:  # the functions and not the network, whose weights so keep their names
            torch.compiler.reset()  # or a sweep's later cells would pass the limit on recompiling, and run uncompiled
            self._loss, self._adversary_loss = map(torch.compile, (self._loss, self._adversary_loss))
        scales_loss = self.half_type == torch.float16
        self._optimiser = Optimiser(network, recipe, device, team, scales_loss=scales_loss)
        has_adversary = any(parameter.requires_grad for parameter in self.method.parameters())
        self._adversary = (
            Optimiser(self.method, recipe, device, team, scales_loss=scales_loss) if has_adversary else None
        )

    def learning_rate(self, step: int) -> float:
        return self.recipe.lr * self._share_of_peak_rate(step)

    def _share_of_peak_rate(self, step: int) -> float:
        since_start = step if step < self.recipe.head_steps else step - self.recipe.head_steps  # each part warms up
        warmup = min((since_start + 1) / (self.recipe.warmup_steps + 1), 1)
        if self.recipe.schedule == "constant":
            return warmup
        return warmup * (1 + math.cos(math.pi * step / self.recipe.steps)) / 2

    def learn(self, step: int, pixels: Tensor, labels: Tensor) -> Tensor:
        """Take one step, and return the loss without waiting for the device."""
        _seed_step(self.recipe.seed, step, self.team.rank)
        images = self.classifier.normalise(augment(pixels.to(self.device, non_blocking=True), self.recipe))
        with self._autocast():
            views = self.method.views(images).contiguous(memory_format=torch.channels_last)
        labels = labels.to(self.device, non_blocking=True).repeat(len(views) // len(images))
        if self._adversary:
            self.network.eval()  # frozen, running statistics included
            with self._autocast():
                loss = self._adversary_loss(self.classifier, views, labels)
            rate = self.method.adversary_rate * self._share_of_peak_rate(step)
            self._adversary.descend(loss, rate, adjust=self.method.adjust_gradients)
        head_only = step < self.recipe.head_steps
        self.network.train(not head_only)  # a backbone that is held still keeps its running statistics too
        with self._autocast():
            loss = self._loss(self.classifier, views.detach(), labels)
        trained = head_names(self.network) if head_only else ("",)
        self._optimiser.descend(loss, self.learning_rate(step), only=trained)
        if self.deployed.network is not self.network:
            self._average(step)
        return loss.detach()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half_type, enabled=self.half_type is not None)

    @torch.no_grad()
    def _average(self, step: int) -> None:
        count = max(step + 1 - self.recipe.steps_before_averaging, 1)
        average, latest = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.deployed.network, self.network)
        )
        torch._foreach_lerp_(average, latest, 1 / count)

    def pool_statistics(self) -> None:
        """Average the norms' running statistics over the team. Each process has tracked those of its own images."""
        buffers = nn.ModuleList([self.network, self.deployed.network]).named_buffers()  # which lists each once
        self.team.average([tensor for name, tensor in buffers if name.endswith(RUNNING_STATISTICS)])

    @torch.no_grad()
    def outputs(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features, as the saved model gives them."""
        with true_fp32():
            return self.deployed.eval()(pixels.to(self.device, non_blocking=True))

    def figures(self) -> dict[str, float]:
        """For the metrics log: the method's own losses at the last step, and each SCNorm's style weight."""
        layers = self.deployed.network.named_modules()
        styles = {f"style_weight/{name}": layer.style_weight for name, layer in layers if isinstance(layer, SCNorm)}
        return {name: value.item() for name, value in (self.method.figures | styles).items()}

    def weights(self) -> dict[str, Tensor]:
        return _for_saving(self.deployed.network.state_dict())

    def method_weights(self) -> dict[str, Tensor]:
        return _for_saving(self.method.state_dict())

    def state(self) -> dict[str, Tensor]:
        parts = self._parts().items()
        state = {prefix + key: value for prefix, part in parts for key, value in part.state_dict().items()}
        return _for_saving(state | {"half_precision": torch.tensor(self.half_type is not None)})

    def restore(self, state: dict[str, Tensor]) -> None:
        if self.device.type == "cpu" and not state.get("half_precision", False):
            self.half_type = None  # a run goes on as it began
        for prefix, part in self._parts().items():
            part.load_state_dict({key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)})

    def _parts(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"network/": self.network, "": self._optimiser, "method/": self.method}
        if self._adversary:
            parts["adversary/"] = self._adversary
        if self.deployed.network is not self.network:
            parts["average/"] = self.deployed.network
        return parts


def _seed_step(seed: int, step: int, rank: int = 0) -> None:
    """Seeding each step leaves no random state for a checkpoint to carry."""
    torch.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(rank + 1)[rank]))


def _for_saving(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
