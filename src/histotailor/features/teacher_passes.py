"""A teacher's passes of random crops. They are stored, so that a costly teacher sees each crop only once."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from histotailor.features.embedding import Extractor
from histotailor.features.frozen import FrozenEncoder
from histotailor.store import digest, seeded_rng
from histotailor.training.augment import cropped
from histotailor.training.device import full_precision

SMALLEST_AREA = 0.3  # of a crop, as a share of its tile
# Tokens are kept under a random projection. A learnt one would change with each new slide.
TOKEN_WIDTH, LARGEST_GRID = 32, 12


class TeacherTargets(NamedTuple):
    """What a teacher made of some crops."""

    crops: np.ndarray  # [N, 2, 3], as `cropped` takes them
    features: np.ndarray  # [N, features]
    tokens: np.ndarray  # [N, TOKEN_WIDTH, rows, columns]

    @classmethod
    def of_stored(cls, vectors: np.ndarray, feature_count: int) -> Self:
        crops, features, tokens = np.split(vectors, [6, 6 + feature_count], axis=1)
        grid = round((tokens.shape[1] / TOKEN_WIDTH) ** 0.5)
        return cls(crops.reshape(-1, 2, 3), features, tokens.reshape(-1, TOKEN_WIDTH, grid, grid))


def crop_extractor(teacher: FrozenEncoder, draw: int) -> Extractor:
    """Draw 0 is the whole tile. The others depend on the tile's pixels and on `draw` alone."""

    def extract(images: np.ndarray) -> np.ndarray:
        crops = np.stack([_random_crop(seeded_rng(draw, image.tobytes()), draw == 0) for image in images])
        return np.c_[crops.reshape(-1, 6), teacher.run(partial(forward, crops), images)]

    def forward(crops: np.ndarray, images: Tensor) -> Tensor:
        images = cropped(images, teacher.hardware.device.send(crops), images.shape[-1])
        features, tokens = teacher.network.with_token_map(images)
        tokens = adaptive_avg_pool2d(tokens, min(tokens.shape[-1], LARGEST_GRID))
        projection = seeded_rng("tokens").standard_normal((TOKEN_WIDTH, tokens.shape[1]), np.float32)
        with full_precision(images):
            tokens = teacher.hardware.device.send(projection) @ tokens.flatten(2).float()
        return torch.cat([features.float(), tokens.flatten(1)], 1)

    key = (teacher.key, teacher.settings.variants, "crop", draw, SMALLEST_AREA, TOKEN_WIDTH, LARGEST_GRID)
    return Extractor(digest(key), teacher.view, extract)


def _random_crop(rng: np.random.Generator, is_whole: bool) -> np.ndarray:
    """A square within the tile, turned or flipped."""
    if is_whole:
        return np.eye(2, 3, dtype=np.float32)
    side = rng.uniform(SMALLEST_AREA, 1) ** 0.5
    symmetry = rng.permutation(np.diag(rng.choice([-1, 1], 2)))
    return np.c_[side * symmetry, rng.uniform(side - 1, 1 - side, 2)].astype(np.float32)
