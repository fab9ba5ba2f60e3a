"""Which region is this tile from? A contrastive task, under the symmetric InfoNCE loss.

One encoder sees a tile and its region, and the batch's other regions are the negatives.
"""

from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from histotailor.pretext.base import Context, Pretext
from histotailor.pretext.siamese import mlp
from histotailor.pretext.stacked import cells_and_views
from histotailor.settings import Settings
from histotailor.training.augment import augment
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch, Plan, classification


class MatchOptions(Settings):
    # Each image gets its own colours, so that they do not give the answer away.
    augment: Augmentation = Augmentation(
        flips=True, turns=True, stain=0.5, brightness=0.25, contrast=0.4, saturation=0.4, hue=0.06, grey=0.3
    )
    temperature: PositiveFloat = 0.15


class Match(Pretext):
    """Among the batch's regions, which holds the tile?"""

    Options: ClassVar[type[Settings]] = MatchOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.projector = mlp(self.encoder.features, 512, 128)

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        tiles, views = cells_and_views(index)
        return Plan(np.stack([tiles, views], 1), np.zeros_like(tiles))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = augment(
            batch.images.flatten(0, 1), batch.stains.flatten(0, 1), self.options.augment, self.context.stain
        )
        projections = normalize(self.projector(self.encoder(images)).float(), dim=1)
        logits = (projections[::2] @ projections[1::2].T).float() / self.options.temperature
        matches = torch.arange(len(logits), device=logits.device)
        return classification(torch.cat([logits, logits.T]), matches.repeat(2))

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return batch.images / 255, ["a tile, and its region"] * len(batch.targets)
