"""Ding's `stain`, where the eosin image is picked out from others instead of being drawn.

Drawing it pixel by pixel takes only the first layers. Here the two images are cropped and turned apart, so
only the kind of tissue links them. This is contrastive multiview coding (Tian et al. 2020).
"""

import torch
from torch import Tensor

from histotailor.pretext.contrastive import Contrastive, ContrastiveOptions
from histotailor.stain.vahadane import concentrations
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch

# Each image gets a random mean density in this range, so that the depth of staining tells nothing.
DENSITIES = (0.2, 0.7)
FAINTEST = 0.02  # added to the mean density, so that the noise of a blank image is not magnified


class StainPairsOptions(ContrastiveOptions):
    augment: Augmentation = Augmentation(flips=True, turns=True, crop=0.4, contrast=0.3)


class StainPairs(Contrastive):
    """Among the batch's eosin images, which belongs to the haematoxylin image?"""

    Options = StainPairsOptions

    def stain_images(self, batch: Batch) -> Tensor:
        """Each tile's haematoxylin image and then its eosin image, in grey, as [2N, 3, H, W]."""
        amounts = concentrations(batch.images[:, 0], batch.stains[:, 0], self.context.stain)
        means = amounts.mean((2, 3), keepdim=True) + FAINTEST
        grey = (-amounts / means * torch.empty_like(means).uniform_(*DENSITIES)).exp() * 255
        images = grey.byte()[:, :, None].expand(-1, -1, 3, -1, -1)
        return self.augmented(batch._replace(images=images, stains=batch.stains.expand(-1, 2, -1, -1)))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.info_nce(self.stain_images(batch))

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return self.stain_images(batch).unflatten(0, (-1, 2)), ["haematoxylin, eosin"] * len(batch.targets)
