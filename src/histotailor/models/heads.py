"""Heads: from features [N, features] to float32 logits [N, classes]."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn


class Linear(nn.Linear):
    def forward(self, features: Tensor) -> Tensor:
        # Not a matrix product, which autocast would round to a few digits.
        return (features.float()[:, None] * self.weight).sum(2) + self.bias


class Nearest(nn.Module):
    """Gives a tile the class shares [clusters, classes] of the nearest centre [clusters, features]."""

    def __init__(self, centres: Tensor, shares: Tensor) -> None:
        super().__init__()
        self.centres, self.shares = nn.Buffer(centres.float()), nn.Buffer(shares.float())

    def forward(self, features: Tensor) -> Tensor:
        distances = (features.float()[:, None] - self.centres).square().sum(2)
        return self.shares[distances.argmin(1)].log()


@torch.no_grad()
def linear(weight: Tensor, bias: Tensor) -> Linear:
    head = Linear(weight.shape[1], len(bias))
    head.weight.copy_(weight)
    head.bias.copy_(bias)
    return head


def load(path: Path) -> nn.Module:
    state = load_file(path)
    return Nearest(**state) if "centres" in state else linear(**state)
