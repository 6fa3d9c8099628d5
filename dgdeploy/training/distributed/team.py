"""The processes that train one run, and what they exchange. Each must make the same calls in the same order."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Record

SMALLEST_SHARE = 2  # batch statistics need as many images

Kind = TypeVar("Kind", bound=Record)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None

    @property
    def leads(self) -> bool:
        """Only the leader reads or writes the run's folder, so the other machines need not see it."""
        return self.rank == 0

    def require_shareable(self, batch_size: int) -> None:
        if batch_size % self.size or batch_size < SMALLEST_SHARE * self.size:
            fitting = max(round(batch_size / self.size), SMALLEST_SHARE) * self.size
            raise DgdeployError(
                f"{self.size} processes cannot share a batch of {batch_size} equally, "
                f"with {SMALLEST_SHARE} or more images each",
                f"Pass --batch-size {fitting}, or start another number of processes.",
            )

    def share_of(self, indices: np.ndarray) -> np.ndarray:
        """This process's part. Parts are of one length, so the last ones may wrap around to the start."""
        return np.resize(indices, (self.size, -(-len(indices) // self.size)))[self.rank]

    def gathered(self, rows: Tensor) -> Tensor:
        """Every process's rows, in order of rank. They are of one shape."""
        if not self.group:
            return rows
        parts = [torch.empty_like(rows) for _ in range(self.size)]
        dist.all_gather(parts, rows, self.group)
        return torch.cat(parts)

    def gathered_for_loss(self, rows: Tensor) -> Tensor:
        """For a loss that compares all rows with one another, so that the team's mean gradient is that loss's own."""
        if not self.group:
            return rows
        fixed = rows.detach().contiguous()
        parts = list(self.gathered(fixed).chunk(self.size))
        parts[self.rank] = fixed + (rows - fixed) * self.size  # only this process has their gradient
        return torch.cat(parts)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its mean over the processes. Through the CPU, where a lost one shows as an error."""
        if not (self.group and tensors):
            return
        total = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
        dist.all_reduce(total, group=self.group)
        means = (total / self.size).to(tensors[0].device).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))

    def from_leader(self, content: bytes) -> bytes:
        """What the leader passed. Bytes, since PyTorch's calls for objects would unpickle what the network brings."""
        if not self.group:
            return content
        length = int(self.gathered(torch.tensor([len(content)]))[0])
        buffer = np.frombuffer(content, np.uint8).copy() if self.leads else np.empty(length, np.uint8)
        if length:
            dist.broadcast(torch.from_numpy(buffer), 0, self.group)
        return buffer.tobytes()

    def leaders(self, kind: type[Kind], record: Record) -> Kind:
        """The record that the leader passed."""
        return kind.model_validate_json(self.from_leader(record.model_dump_json().encode()))

    def require_same(self, facts: dict[str, object], remedy: str) -> None:
        own = {name: str(value) for name, value in facts.items()}
        leaders = json.loads(self.from_leader(json.dumps(own).encode()))
        for name, value in own.items():
            if value != leaders.get(name):
                raise DgdeployError(
                    f"Processes 0 and {self.rank} differ in {name} ({leaders.get(name)} and {value})", remedy
                )
        self.wait_for_all()

    def wait_for_all(self) -> None:
        self.gathered(torch.zeros(1))  # dist.barrier would use a GPU


ALONE = Team()
