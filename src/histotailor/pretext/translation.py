"""Tasks that turn one image into another. They differ in their pairs, decoders and losses."""

from abc import abstractmethod

import torch
from torch import Tensor

from histotailor.pretext.base import Pretext
from histotailor.training.augment import mirror, symmetries
from histotailor.training.task import Batch


class Translation(Pretext):
    @abstractmethod
    def pair(self, batch: Batch) -> tuple[Tensor, ...]:
        """The input and the target, each in [0, 1] as [N, 1 or 3, H, W]."""

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def loss(self, predicted: Tensor, target: Tensor) -> Tensor: ...

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if self.training and self.options.mirror:
            batch = batch._replace(
                images=mirror(batch.images, symmetries(len(batch.images), batch.images.device))
            )
        images, target = self.pair(batch)
        return {"loss": self.loss(self.predict(images), target)}

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        images, target = self.pair(batch)
        pictures = [part.expand(-1, 3, -1, -1) for part in (images, target, self.predict(images))]
        return torch.stack(pictures, 1), ["input, target, output"] * len(images)
