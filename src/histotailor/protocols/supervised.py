"""Fine-tuning as a task for the one training loop."""

import numpy as np
import pandas as pd
from torch import Tensor

from histotailor.models.classifier import Classifier
from histotailor.protocols.settings import FinetuneSettings
from histotailor.stain.settings import StainSettings
from histotailor.training.augment import augment
from histotailor.training.task import Batch, Plan, Task, classification


class Supervised(Task):
    """The tiles' index has a `target` column, the number of each tile's class."""

    def __init__(self, classifier: Classifier, settings: FinetuneSettings, stain: StainSettings) -> None:
        super().__init__()
        self.classifier, self.settings, self.stain = classifier, settings, stain

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        targets = index.target.to_numpy(np.int64)
        rows = np.arange(len(targets))
        if self.training and self.settings.balanced:
            classes = np.unique(targets)
            each = -(-len(rows) // len(classes))
            rows = np.concatenate([np.resize(rng.permutation(rows[targets == k]), each) for k in classes])
        return Plan(rows[:, None], targets[rows])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        tiles, stains = batch.images[:, 0], batch.stains[:, 0]
        images = augment(tiles, stains, self.settings.augment, self.stain) if self.training else tiles / 255
        return classification(self.classifier(images), batch.targets, self.settings.label_smoothing)
