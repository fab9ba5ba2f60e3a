"""Tasks that pass each image through the encoder alone, and compare it with all the others of its batch.

They learn from far fewer samples than a classifier of stacked images: every other image is a negative, and
the encoder sees one image at a time, as it will when it is fine-tuned.
"""

from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from histotailor.pretext.base import Context, Pretext
from histotailor.pretext.siamese import mlp
from histotailor.settings import Settings
from histotailor.training.augment import augment
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch, classification

# Each image gets its own colours, or they would give the answer away.
COLOURS = Augmentation(stain=0.5, brightness=0.25, contrast=0.4, saturation=0.4, hue=0.06, grey=0.3)


class ContrastiveOptions(Settings):
    augment: Augmentation = COLOURS.model_copy(update={"flips": True, "turns": True})
    temperature: PositiveFloat = 0.15


class Contrastive(Pretext):
    Options: ClassVar[type[Settings]] = ContrastiveOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.projector = mlp(self.projected_width(), 512, 128)

    def projected_width(self) -> int:
        return self.encoder.features

    def augmented(self, batch: Batch) -> Tensor:
        """The samples' images one after another, as [N × views, 3, H, W]."""
        tiles, stains = batch.images.flatten(0, 1), batch.stains.flatten(0, 1)
        return augment(tiles, stains, self.options.augment, self.context.stain)

    def directions(self, features: Tensor) -> Tensor:
        return normalize(self.projector(features).float(), dim=1)

    def cosines(self, pairs: Tensor) -> Tensor:
        """Of each pair's first image with every pair's second, as [N, N], from images [2N, 3, H, W]."""
        directions = self.directions(self.encoder(pairs))
        return (directions[::2] @ directions[1::2].T).float()

    def info_nce(self, pairs: Tensor) -> dict[str, Tensor]:
        """The symmetric InfoNCE loss: each image must pick out its partner."""
        logits = self.cosines(pairs) / self.options.temperature
        partners = torch.arange(len(logits), device=logits.device)
        return classification(torch.cat([logits, logits.T]), partners.repeat(2))
