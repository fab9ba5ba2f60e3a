"""Which region is this tile from? A contrastive task, under the symmetric InfoNCE loss."""

import numpy as np
import pandas as pd
from torch import Tensor

from histotailor.pretext.contrastive import Contrastive
from histotailor.pretext.stacked import cells_and_views
from histotailor.training.task import Batch, Plan


class Match(Contrastive):
    """Among the batch's regions, which holds the tile?"""

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        """The target is the region's row."""
        tiles, views = cells_and_views(index)
        return Plan(np.stack([tiles, views], 1), views)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.info_nce(self.augmented(batch))

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return batch.images / 255, ["a tile, and its region"] * len(batch.targets)
