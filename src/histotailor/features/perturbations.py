"""Random changes to a tile that leave its tissue the same. Whitening learns to discount them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from histotailor.models.variants import greyed, restained

NARROWEST_CROP = 0.7  # of the tile's width
GREY_SHARE = 0.2
DENSITIES, HUE_TURNS = (0.55, 1.5), (-0.1, 0.1)


def perturbed(images: Tensor, generators: list[np.random.Generator]) -> Tensor:
    """Crops, turns, flips and recolours each of the images [N, 3, H, W] in [0, 1], by its own generator."""
    return torch.cat([_perturbed(image[None], rng) for image, rng in zip(images, generators, strict=True)])


def _perturbed(image: Tensor, rng: np.random.Generator) -> Tensor:
    side = image.shape[-1]
    crop = int(side * rng.uniform(NARROWEST_CROP, 1))
    top, left = rng.integers(side - crop + 1, size=2)
    image = interpolate(image[..., top : top + crop, left : left + crop], side, mode="bicubic").clamp(0, 1)
    image = (image.flip(2) if rng.random() < 0.5 else image).rot90(int(rng.integers(4)), (2, 3))
    if rng.random() < GREY_SHARE:
        return greyed(image)
    return restained(image, rng.uniform(*DENSITIES), rng.uniform(*HUE_TURNS))
