"""Dercksen et al. 2019: rebuild a patch, or its IHC twin, from the encoder's features alone."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from histotailor.pretext.base import Context, rows_at_same_place, with_tissue
from histotailor.pretext.translation import Translation
from histotailor.settings import Settings
from histotailor.training.augment import augment
from histotailor.training.settings import Augmentation, InPlaceAugmentation
from histotailor.training.task import Batch, Plan

GRID = 4


class AutoencoderOptions(Settings):
    mirror: bool = True
    augment: InPlaceAugmentation = Augmentation()  # of the H&E image
    # Of the decoder, from coarse to fine.
    channels: list[PositiveInt] = Field([256, 256, 128, 64, 32, 16], min_length=1)


class Autoencoder(Translation):
    """The patch is rebuilt from its features."""

    Options = AutoencoderOptions
    tiles = "patches"

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        widths = self.options.channels
        sides = np.geomspace(GRID, context.size_px, len(widths) + 1)[1:].round().astype(int).tolist()
        first = (widths[0], GRID, GRID)
        self.decoder = nn.Sequential(
            nn.Linear(self.encoder.features, math.prod(first)), nn.Unflatten(1, first)
        )
        for side, (before, after) in zip(sides, pairwise([widths[0], *widths]), strict=True):
            self.decoder.extend(
                [
                    nn.Upsample(side),
                    nn.Conv2d(before, after, 3, 1, 1, bias=False),
                    nn.BatchNorm2d(after),
                    nn.ReLU(),
                ]
            )
        self.decoder.append(nn.Conv2d(widths[-1], 3, 3, padding=1))

    def pair(self, batch: Batch) -> tuple[Tensor, ...]:
        changes = self.options.augment if self.training else Augmentation()
        images = augment(batch.images[:, 0], batch.stains[:, 0], changes, self.context.stain)
        return images, batch.images[:, 1] / 255 if self.needs_ihc else images

    def predict(self, images: Tensor) -> Tensor:
        return self.decoder(self.encoder(images)).float().sigmoid()

    def loss(self, predicted: Tensor, target: Tensor) -> Tensor:
        return mse_loss(predicted, target)


class AutoencoderIHC(Autoencoder):
    """The registered IHC patch is drawn from the features of the H&E patch."""

    needs_ihc = True

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        is_ihc = index.view.str.startswith("ihc").to_numpy(bool)
        rows = np.flatnonzero(is_ihc & with_tissue(index))
        return Plan(np.stack([rows_at_same_place(index, rows, ~is_ihc), rows], 1), np.zeros_like(rows))
