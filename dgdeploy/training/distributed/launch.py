"""What torchrun tells each process that it starts."""

import os
from dataclasses import dataclass
from functools import cache

import torch.distributed as dist


@dataclass(frozen=True)
class Place:
    rank: int = 0
    size: int = 1
    machine: int = 0
    rank_on_machine: int = 0
    size_on_machine: int = 1


def own_place() -> Place:
    """A scheduler may set RANK for jobs that have nothing to do with each other, so only torchrun's counts."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return Place()
    names = "RANK", "WORLD_SIZE", "GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    return Place(*(int(os.environ[name]) for name in names))


@cache
def shared_store() -> "dist.Store":
    """Keys and values that all the processes see. torchrun may keep them when it starts the processes again."""
    store, _, _ = next(dist.rendezvous("env://"))
    return dist.PrefixStore(f"dgdeploy/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)


def speaks_for_machine() -> bool:
    """Whether this process is the one on its machine to tell of a failure: the first that asked."""
    place = own_place()
    if place.size == 1:
        return True
    try:
        return int(shared_store().compare_set(f"speaker/{place.machine}", "", str(place.rank))) == place.rank
    except dist.DistError:  # the machine that kept the store has already stopped
        return place.rank_on_machine == 0
