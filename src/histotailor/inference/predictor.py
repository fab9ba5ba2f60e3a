"""A model's probabilities for any places, from stored features where there are any."""

from functools import partial

import numpy as np
import pandas as pd

from histotailor.evaluation.scores import with_probabilities
from histotailor.features.embedding import Extractor, blocks, embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import FeatureStore
from histotailor.models.model import Model
from histotailor.protocols.registry import PROTOCOLS
from histotailor.slides.appearance import APPEARANCE, measure_appearance, unfamiliar_reasons
from histotailor.store import digest
from histotailor.tiles.view import View
from histotailor.training.hardware import Hardware


class TilePredictor:
    def __init__(self, model: Model, store: FeatureStore, hardware: Hardware) -> None:
        self.model, self.store, self.hardware = model, store, hardware
        self.encoders = member_encoders(model, hardware)
        view = View("he", model.card.size_px)
        self.appearance = Extractor(digest("appearance", view), view, _appearances)
        self.extractors = [
            self.appearance,
            *(each for encoder in self.encoders for each in encoder.extractors()),
        ]
        for extractor in self.extractors:
            store.folder_of(extractor.key)

    def predict(self, tiles: pd.DataFrame, places: PlacesToEmbed, progress_title: str) -> pd.DataFrame:
        """`tiles`, which has a row for each place, with `predicted`, each `p_CLASS` and `unfamiliar`."""
        card = self.model.card
        embed(self.extractors, [places], self.store, self.hardware, progress_title)
        probabilities = np.empty((len(places), len(card.classes)), np.float32)
        appearances = np.empty((len(places), len(APPEARANCE)))
        for block in blocks(places):
            features = [encoder.read_turns(self.store, places, block) for encoder in self.encoders]
            probabilities[block] = self.model.probabilities(features)
            appearances[block] = self.store.table(self.appearance.key, places).read(places.ids[block])
        reasons = unfamiliar_reasons(pd.DataFrame(appearances, columns=APPEARANCE), card.familiar)
        tiles = with_probabilities(tiles, probabilities, card.classes).assign(unfamiliar=reasons)
        return tiles.astype({"predicted": "str", "unfamiliar": "str"})


def member_encoders(model: Model, hardware: Hardware) -> list[FrozenEncoder]:
    return [
        FrozenEncoder(
            member.encoder,
            member.files(model.folder)[0],
            View(member.encoder.stain, member.size_px),
            hardware,
            member.test_views,
            PROTOCOLS[member.protocol or model.card.protocol].trains_encoder,
            partial(model.encoder, member),
        )
        for member in model.card.members
    ]


def _appearances(images: np.ndarray) -> np.ndarray:
    return np.array([list(measure_appearance(image).values()) for image in images])
