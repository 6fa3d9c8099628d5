"""The supervised contrastive loss (Khosla et al., NeurIPS 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def supervised_contrastive(features: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Low when features point the same way within a class and other ways across classes. Each needs a classmate."""
    with torch.autocast(features.device.type, enabled=False):  # the temperature would magnify half precision's error
        directions = F.normalize(features.float())
        similarity = directions @ directions.T / temperature
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_chance = similarity - similarity.masked_fill(itself, -torch.inf).logsumexp(1, keepdim=True)
    classmates = (labels[:, None] == labels) & ~itself
    return -((log_chance * classmates).sum(1) / classmates.sum(1)).mean()
