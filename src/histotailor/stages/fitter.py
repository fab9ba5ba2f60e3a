"""One method's fits and predictions, by way of the store, so that each is made once."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.torch import load_file
from scipy.special import softmax

from histotailor.evaluation import protocols
from histotailor.evaluation.budgets import LEARNING
from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.models.encoder import Encoder, save_weights
from histotailor.models.model import Classifier
from histotailor.models.settings import COLOUR, EncoderSettings
from histotailor.stages import layout
from histotailor.stages.study import Study
from histotailor.store import digest
from histotailor.tiles.tiles import Tiles
from histotailor.training.batches import infer
from histotailor.training.device import Device


@dataclass
class Fitter:
    study: Study
    method: str
    tiles: Tiles
    classes: int

    def __post_init__(self) -> None:
        self.store = self.study.store("finetune")
        self.device = Device.choose(self.study.local.device, self.study.workers)
        self.folder = None if self.method == COLOUR else layout.PRETRAIN / self.method
        self.settings = EncoderCard.load(self.folder).encoder if self.folder else EncoderSettings(name=COLOUR)
        self.identity = digest(self.settings, self.folder and self.folder / WEIGHTS)

    def encoder(self) -> Encoder:
        return Encoder.load(self.folder) if self.folder else Encoder(self.settings)

    def views(self, protocol: str) -> int:
        return self.study.params.finetune.test_views if protocol == "finetune" else 1

    @cached_property
    def features(self) -> np.ndarray:
        return protocols.embed(self.encoder(), self.tiles, self.device)

    def fit(self, protocol: str, learning: pd.DataFrame, seed: int) -> Path:
        """The file of the classifier's weights."""
        settings = self.study.params.finetune
        train, validation = (learning[learning.split == split] for split in LEARNING)
        contents = (
            self.tiles.having(learning).contents().drop(columns=["path", "patient", "site", "role", "label"])
        )
        key = (self.identity, protocol, protocol == "finetune" and settings, self.classes, contents, seed)

        def build(folder: Path) -> None:
            if protocol == "linear":
                features, targets = self.features[train.index], train.target.to_numpy()
                classifier = protocols.linear(self.encoder(), self.classes, features, targets)
            else:
                sets = self.tiles.having(train), self.tiles.having(validation)
                classifier = protocols.finetune(
                    self.encoder(),
                    self.classes,
                    *sets,
                    settings,
                    seed,
                    self.device,
                    self.store.checkpoint(key),
                )
            save_weights(classifier.state_dict(), folder / WEIGHTS)

        return self.store.resumable(key, build) / WEIGHTS

    def predict(self, protocol: str, weights: Path, held: pd.DataFrame) -> np.ndarray:
        def build(folder: Path) -> None:
            state = load_file(weights)
            if protocol == "linear":
                logits = (
                    self.features[held.index] @ state["head.weight"].numpy().T + state["head.bias"].numpy()
                )
                probabilities = softmax(logits, axis=1)
            else:
                classifier = Classifier(Encoder.blank(self.settings), self.classes)
                classifier.load_state_dict(state)
                predict = partial(
                    self.device.place(classifier).eval().probabilities, views=self.views(protocol)
                )
                probabilities = infer(predict, self.tiles.having(held), self.device)
            np.save(folder / "probabilities.npy", probabilities)

        return np.load(
            self.store.resumable((weights.parent.name, held[["digest"]]), build) / "probabilities.npy"
        )
