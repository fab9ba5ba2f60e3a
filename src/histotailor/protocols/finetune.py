"""Fine-tuning: the encoder and a new head are trained together on the labelled pixels."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from histotailor.features.embedding import blocks, embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import temporary_store
from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.models.heads import load_head, save_head
from histotailor.models.model import mean_over_views
from histotailor.protocols.base import HEAD, EvaluationProtocol, Labels
from histotailor.store import digest
from histotailor.tiles.shard import STAIN_COLUMNS

PROBABILITIES = "probabilities.npy"


class FineTuning(EvaluationProtocol):
    trains_encoder = True

    def cache_key(self, labels: Labels) -> object:
        settings = self.inputs.finetune.model_dump(exclude={"linear_c", "refit"})
        tiles = [rows[["digest", "target", *STAIN_COLUMNS]] for rows in (labels.train, labels.validation)]
        return self._encoder_digest, settings, self.inputs.stain, tiles, labels.seed

    def fit(
        self, labels: Labels, folder: Path, checkpoint: Path, log: Callable[[dict[str, float]], None]
    ) -> None:
        # These import torch, which a run that finds its fits in the store is spared.
        from histotailor.models.classifier import Classifier
        from histotailor.models.encoder import Encoder, save_weights
        from histotailor.protocols.supervised import Supervised
        from histotailor.training.loop import fit

        inputs, settings, device = self.inputs, self.inputs.finetune, self.inputs.hardware.device
        encoder = Encoder.load(inputs.encoder_folder)
        device.seed(labels.seed)
        classifier = Classifier(encoder, inputs.class_count, settings.dropout)
        # A fixed schedule never looks at the validation loss, so it is not computed.
        validation = inputs.tiles.with_rows(labels.validation) if settings.is_steered_by_validation else None
        task, train = Supervised(classifier, settings, inputs.stain), inputs.tiles.with_rows(labels.train)
        fit(task, train, validation, settings, labels.seed, device, checkpoint, log)
        save_weights(encoder.network.state_dict(), folder / WEIGHTS)
        save_head(classifier.fitted_head(), folder / HEAD)

    def predict(self, fitted: Path, rows: pd.DataFrame) -> np.ndarray:
        entry = self.inputs.store.resumable(
            (fitted.name, rows[["digest"]]),
            lambda folder: np.save(folder / PROBABILITIES, self._probabilities(fitted, rows)),
        )
        return np.load(entry / PROBABILITIES)

    @property
    def test_views(self) -> int:
        return self.inputs.finetune.test_views

    def _probabilities(self, fitted: Path, rows: pd.DataFrame) -> np.ndarray:
        inputs, head = self.inputs, load_head(fitted / HEAD)
        settings = EncoderCard.load(inputs.encoder_folder).encoder
        encoder = FrozenEncoder(
            settings, fitted / WEIGHTS, inputs.view, inputs.hardware, self.test_views, is_finetuned=True
        )
        places = PlacesToEmbed.in_shards(inputs.tiles.with_rows(rows))
        with temporary_store() as store:  # every fit has other weights, so these features serve only once
            embed(encoder.extractors(), [places], store, inputs.hardware, "Predicting")
            return np.concatenate(
                [mean_over_views(head, encoder.read_turns(store, places, block)) for block in blocks(places)]
            )

    @cached_property
    def _encoder_digest(self) -> str:
        folder = self.inputs.encoder_folder
        return digest(EncoderCard.load(folder).encoder, folder / WEIGHTS)
