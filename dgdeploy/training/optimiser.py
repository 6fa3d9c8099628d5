"""Nesterov SGD with its loss scale, and the state that a checkpoint needs of both."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dgdeploy.training.distributed.gradients import gradient_averager
from dgdeploy.training.distributed.team import Team
from dgdeploy.training.recipe import Recipe


class Optimiser:
    def __init__(
        self, module: nn.Module, recipe: Recipe, device: torch.device, team: Team, *, scales_loss: bool
    ) -> None:
        self._team = team
        self._averagers: dict[tuple[str, ...], nn.Module] = {}
        self._parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._sgd = torch.optim.SGD(
            self._parameters.values(),
            momentum=recipe.momentum,
            weight_decay=recipe.weight_decay,
            nesterov=True,
            fused=True,
        )
        for parameter in self._parameters.values():
            # Left to the fused optimiser, these would stay uninitialised if FP16 overflowed on the first step.
            self._sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self._scaler = torch.amp.GradScaler(device.type, enabled=scales_loss)

    def descend(
        self, loss: Tensor, rate: float, *, only: tuple[str, ...] = ("",), adjust: Callable[[], None] | None = None
    ) -> None:
        """One step, for the parameters whose names start with one of `only`. No other gradient is computed."""
        self._sgd.param_groups[0]["lr"] = rate
        self._sgd.zero_grad()
        trained = [parameter for name, parameter in self._parameters.items() if name.startswith(only)]
        if self._team.size > 1:
            if only not in self._averagers:
                self._averagers.clear()
                self._averagers[only] = gradient_averager(self._team, trained, loss)
            loss = self._averagers[only](loss)
        self._scaler.scale(loss).backward(inputs=trained)
        if adjust:
            self._scaler.unscale_(self._sgd)
            adjust()
        self._scaler.step(self._sgd)
        self._scaler.update()

    def state_dict(self) -> dict[str, Tensor]:
        state = {f"momentum/{name}": self._sgd.state[p]["momentum_buffer"] for name, p in self._parameters.items()}
        if self._scaler.is_enabled():
            state["loss_scale"] = torch.tensor(self._scaler.get_scale())
            state["steps_at_loss_scale"] = torch.tensor(self._scaler.state_dict()["_growth_tracker"])
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, parameter in self._parameters.items():
            self._sgd.state[parameter]["momentum_buffer"].copy_(state[f"momentum/{name}"])
        if self._scaler.is_enabled() and "loss_scale" in state:
            stored = {"scale": state["loss_scale"].item(), "_growth_tracker": int(state.get("steps_at_loss_scale", 0))}
            self._scaler.load_state_dict(self._scaler.state_dict() | stored)
