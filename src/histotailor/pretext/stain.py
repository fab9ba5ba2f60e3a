"""Ding et al. 2023: predict a tile's eosin image from its haematoxylin image."""

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from histotailor.pretext.base import Context, Pretext, with_tissue
from histotailor.settings import Settings
from histotailor.stain.vahadane import concentrations
from histotailor.training.augment import mirror, symmetries
from histotailor.training.task import Batch, Plan


class StainOptions(Settings):
    mirror: bool = True
    channels: list[PositiveInt] = Field(
        [256, 128, 64, 32, 16], min_length=1
    )  # of the decoder, coarse to fine


class Stain(Pretext):
    """A U-Net on the encoder, under an L1 loss."""

    Options = StainOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        levels = [level["num_chs"] for level in self.encoder.network.feature_info]
        channels = self.options.channels[-len(levels) :]
        self.decoder = UnetDecoder([3, *levels], channels, n_blocks=len(channels))
        self.head = nn.Conv2d(channels[-1], 1, 3, padding=1)

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        rows = np.flatnonzero(index.label_scale.to_numpy() & with_tissue(index))
        return Plan(rows[:, None], np.zeros_like(rows))

    def pair(self, batch: Batch) -> tuple[Tensor, ...]:
        """The haematoxylin and eosin images, each exp(−concentration) as [N, 1, H, W]."""
        tiles = batch.images[:, 0]
        if self.training and self.options.mirror:
            tiles = mirror(tiles, symmetries(len(tiles), tiles.device))
        return concentrations(tiles, batch.stains[:, 0], self.context.stain).neg_().exp_().split(1, dim=1)

    def predict(self, haematoxylin: Tensor) -> Tensor:
        grey = haematoxylin.expand(-1, 3, -1, -1)
        return self.head(self.decoder([grey, *self.encoder.pyramid(grey)])).float().sigmoid()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        haematoxylin, eosin = self.pair(batch)
        return {"loss": l1_loss(self.predict(haematoxylin), eosin)}
