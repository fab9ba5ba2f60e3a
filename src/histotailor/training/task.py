"""What the loop trains: every pretext task, and fine-tuning."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class Plan(NamedTuple):
    rows: np.ndarray  # [N, views] positions in the tiles' index
    targets: np.ndarray  # [N]

    def take(self, which: slice | np.ndarray) -> "Plan":
        return Plan(self.rows[which], self.targets[which])


class Batch(NamedTuple):
    images: Tensor  # uint8 [N, views, 3, H, W]
    stains: Tensor  # [N, views, 3, 2]
    targets: Tensor  # [N]


class Task(nn.Module, ABC):
    @abstractmethod
    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        """One pass over the tiles, in any order, that depends on the arguments alone."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The batch's mean `loss`, and the means of any other metrics."""

    def stepped(self, done: float) -> None:
        """Called after each step of the optimiser, with the share of the training that is done."""


def classification(logits: Tensor, targets: Tensor, smoothing: float = 0) -> dict[str, Tensor]:
    return {
        "loss": cross_entropy(logits, targets, label_smoothing=smoothing),
        "accuracy": (logits.argmax(1) == targets).float().mean(),
    }
