"""BYOL (Grill et al. 2020) and SimSiam (Chen and He 2021): one crop predicts another's projection."""

import math
from copy import deepcopy
from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize
from torch.optim.swa_utils import get_ema_multi_avg_fn

from histotailor.pretext.base import Context, Pretext
from histotailor.settings import Settings
from histotailor.training.augment import augment
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch

COLLAPSED = 0.15
JITTER = {"flips": True, "brightness": 0.4, "contrast": 0.4, "hue": 0.1, "grey": 0.2, "blur": 0.5}


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(*layers[:-2])


def spread(projections: Tensor) -> Tensor:
    """1 for directions [N, D] that are scattered about the sphere, and 0 where all are the same."""
    return normalize(projections.float(), dim=1).var(0, correction=0).sum().sqrt()


def two_crops(task: Pretext, batch: Batch) -> list[Tensor]:
    """Two draws of the task's augmentation of each tile."""
    tiles, stains = batch.images[:, 0], batch.stains[:, 0]
    return [augment(tiles, stains, task.options.augment, task.context.stain) for _ in range(2)]


class SimSiamOptions(Settings):
    augment: Augmentation = Augmentation.model_validate(JITTER | {"crop": 0.2, "saturation": 0.4})
    projection: PositiveInt = 2048
    hidden: PositiveInt = 512  # of the predictor


class SimSiam(Pretext):
    """Each crop predicts the other's projection, through which no gradient flows."""

    Options: ClassVar[type[Settings]] = SimSiamOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.online = nn.Sequential(self.encoder, self.projector())
        self.predictor = mlp(self.options.projection, self.options.hidden, self.options.projection)

    def projector(self) -> nn.Module:
        width = self.options.projection
        return mlp(self.encoder.features, width, width, width).append(nn.BatchNorm1d(width, affine=False))

    def target(self, crop: Tensor, projection: Tensor) -> Tensor:
        return projection.detach()

    def loss(self, cosine: Tensor) -> Tensor:
        return -cosine

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        crops = two_crops(self, batch)
        projections = [self.online(crop) for crop in crops]
        targets = list(map(self.target, crops, projections))
        cosines = [
            cosine_similarity(self.predictor(projection).float(), target.float())
            for projection, target in zip(projections, reversed(targets), strict=True)
        ]
        return {"loss": self.loss(torch.cat(cosines).mean()), "spread": spread(projections[0].detach())}

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return torch.stack(two_crops(self, batch), 1), ["two crops of one tile"] * len(batch.targets)

    def warning(self, last_epoch: dict[str, float]) -> str | None:
        if last_epoch["spread"] >= COLLAPSED:
            return None
        return (
            f"has collapsed: all tiles get nearly one projection (spread {last_epoch['spread']:.2f} of 1). "
            "Lower its rate or weight decay, or raise its batch"
        )


class BYOLOptions(SimSiamOptions):
    augment: Augmentation = Augmentation.model_validate(JITTER | {"crop": 0.08, "saturation": 0.2})
    projection: PositiveInt = 256
    hidden: PositiveInt = 4096  # of the projector and the predictor
    momentum: float = Field(default=0.996, ge=0, le=1)


class BYOL(SimSiam):
    """Each crop predicts the other's projection by a moving average of the network."""

    Options = BYOLOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.average = deepcopy(self.online).requires_grad_(False)

    def projector(self) -> nn.Module:
        return mlp(self.encoder.features, self.options.hidden, self.options.projection)

    def target(self, crop: Tensor, projection: Tensor) -> Tensor:
        return self.average(crop)

    def loss(self, cosine: Tensor) -> Tensor:
        """The squared distance of unit vectors, summed over the two directions."""
        return 4 - 4 * cosine

    def stepped(self, done: float) -> None:
        momentum = 1 - (1 - self.options.momentum) * (1 + math.cos(math.pi * done)) / 2
        get_ema_multi_avg_fn(momentum)(list(self.average.parameters()), list(self.online.parameters()), 0)
