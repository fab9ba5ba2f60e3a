"""Ding's `grid`, answered by comparing the tile with each cell of the region's feature map."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from histotailor.pretext.contrastive import COLOURS, Contrastive, ContrastiveOptions
from histotailor.pretext.grid import cell_plan, mirrored_cells
from histotailor.training.augment import mirror, symmetries
from histotailor.training.settings import InPlaceAugmentation
from histotailor.training.task import Batch, Plan, classification


class GridPairsOptions(ContrastiveOptions):
    augment: InPlaceAugmentation = COLOURS


class GridPairs(Contrastive):
    """Among the cells of all the batch's regions, which is the tile?"""

    Options = GridPairsOptions

    def projected_width(self) -> int:
        return self.pyramid_widths(self.context.size_px)[-1]

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        return cell_plan(index)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        count, cells = len(batch.targets), self.context.cells
        symmetry = symmetries(2 * count, batch.images.device)  # a tile and its region each have their own
        maps = self.encoder.pyramid(mirror(self.augmented(batch), symmetry))[-1]
        of_cells = adaptive_avg_pool2d(maps[1::2], cells).flatten(2).mT.flatten(0, 1)
        directions = self.directions(torch.cat([maps[::2].mean((2, 3)), of_cells]))
        logits = (directions[:count] @ directions[count:].T).float() / self.options.temperature
        first_cells = torch.arange(count, device=logits.device) * cells**2
        return classification(logits, first_cells + mirrored_cells(batch.targets, symmetry[1::2], cells))

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        places = (divmod(cell, self.context.cells) for cell in batch.targets.tolist())
        return batch.images / 255, [f"row {row + 1}, column {column + 1}" for row, column in places]
