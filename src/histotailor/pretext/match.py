"""Which cell of which region is this tile? One encoder sees both, and the whole batch gives wrong answers."""

from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize

from histotailor.pretext.base import Context, Pretext
from histotailor.pretext.grid import cell_plan, mirrored_cells
from histotailor.pretext.siamese import mlp
from histotailor.settings import Settings
from histotailor.training.augment import augment, mirror, symmetries
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch, Plan, classification

# Each image gets its own colours, so that they do not give the answer away.
COLOURS = Augmentation(stain=0.5, brightness=0.25, contrast=0.4, saturation=0.4, hue=0.06, grey=0.3)


class MatchOptions(Settings):
    augment: Augmentation = COLOURS
    temperature: PositiveFloat = 0.15


class Match(Pretext):
    """Among all the cells of the batch's regions, which is the tile?"""

    Options: ClassVar[type[Settings]] = MatchOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.projector: nn.Module = mlp(self.encoder.network.num_features, 512, 128)

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        return cell_plan(index)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        count, cells, device = len(batch.targets), self.context.cells, batch.targets.device
        symmetry = symmetries(2 * count, device)
        tiles, stains = (part.transpose(0, 1).flatten(0, 1) for part in (batch.images, batch.stains))
        images = augment(mirror(tiles, symmetry), stains, self.options.augment)
        of_tiles, of_regions = self.encoder.pyramid(images)[-1].chunk(2)
        of_cells = adaptive_avg_pool2d(of_regions, cells).flatten(2).mT.flatten(0, 1)
        projected = normalize(self.projector(torch.cat([of_tiles.mean((2, 3)), of_cells])).float(), dim=1)
        own = mirrored_cells(batch.targets, symmetry[count:], cells)
        logits = projected[:count] @ projected[count:].T / self.options.temperature
        return classification(logits, torch.arange(count, device=device) * cells**2 + own)

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return batch.images / 255, ["a tile, and its region"] * len(batch.targets)
