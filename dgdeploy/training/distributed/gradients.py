"""Averaging gradients over the team, while the backward pass still runs."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dgdeploy.training.distributed.team import Team


class _Trained(nn.Module):
    """All that DistributedDataParallel needs to see of a step: the parameters that it changes, and its loss.

    So a method may make any passes through the network, and the adversary and the head can each be trained alone.
    """

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss


def gradient_averager(team: Team, parameters: Sequence[Tensor], loss: Tensor) -> nn.Module:
    """A module to pass this loss and later ones through. Their backward passes then give the team's mean gradients."""
    # Some backbones hold layers that they never call, whose gradients would be awaited for ever.
    reached = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
    used = [parameter for parameter, gradient in zip(parameters, reached, strict=True) if gradient is not None]
    # It says this of channels-last 1x1 kernels, whose strides differ only along axes of length 1.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    averager = DistributedDataParallel(_Trained(used), process_group=team.group, init_sync=False)
    # It regroups the gradients after its first pass, which changes how sums round. A resumed run must not notice.
    averager(torch.stack([(parameter * 0).sum() for parameter in used]).sum()).backward()
    averager.zero_grad()
    return averager
