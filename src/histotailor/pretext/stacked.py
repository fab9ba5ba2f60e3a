"""Tasks that classify several views stacked by channel. They differ only in their plans."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor

from histotailor.models.classifier import Classifier
from histotailor.pretext.base import Context, Pretext, rows_at_same_place, with_tissue
from histotailor.settings import Settings
from histotailor.tiles.shard import REGION_VIEW
from histotailor.training.augment import augment, mirror, symmetries
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch, classification


class StackedOptions(Settings):
    mirror: bool = True  # one random symmetry for all of a sample's views
    augment: Augmentation = Augmentation()  # drawn separately for each view
    dropout: float = Field(default=0.2, ge=0, lt=1)


class StackedViews(Pretext):
    Options: ClassVar[type[Settings]] = StackedOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.classifier = Classifier(self.encoder, len(self.answers), self.options.dropout)

    @property
    def stacked(self) -> int:
        return 2

    @property
    @abstractmethod
    def answers(self) -> list[str]:
        """What each target means."""

    def mirrored(self, targets: Tensor, symmetry: Tensor) -> Tensor:
        """The targets once all views have been mirrored alike."""
        return targets

    def metrics(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return classification(logits, targets)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        tiles, stains, targets = batch
        if self.training and self.options.mirror:
            symmetry = symmetries(len(tiles), tiles.device)
            tiles, targets = mirror(tiles, symmetry), self.mirrored(targets, symmetry)
        settings = self.options.augment if self.training else Augmentation()
        images = augment(tiles.flatten(0, 1), stains.flatten(0, 1), settings, self.context.stain)
        return self.metrics(self.classifier(images.reshape(len(tiles), -1, *images.shape[2:])), targets)

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return batch.images / 255, [self.answers[target] for target in batch.targets.tolist()]


def cells_and_views(index: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the cells with tissue, and of the view of each one's region."""
    is_view = index.cell.to_numpy() == REGION_VIEW
    rows = np.flatnonzero(~is_view & with_tissue(index))
    return rows, rows_at_same_place(index, rows, is_view)
