"""What every protocol is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from histotailor.models.heads import load_head
from histotailor.protocols.settings import FinetuneSettings, KMeansSettings
from histotailor.stain.settings import StainSettings
from histotailor.store import Store
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View
from histotailor.training.hardware import Hardware

HEAD = "head.safetensors"


@dataclass(frozen=True)
class MethodInputs:
    """One method's encoder, labelled tiles and settings. The functions load what only some protocols use."""

    encoder_folder: Path
    view: View
    tiles: Tiles  # with a `target` column, the number of each tile's class
    class_count: int
    features: Callable[[], np.ndarray]  # [tiles, features], before whitening
    unlabelled_features: Callable[[], np.ndarray]
    finetune: FinetuneSettings
    kmeans: KMeansSettings
    empty_class: int | None  # of a cluster with no label
    stain: StainSettings
    seed: int
    hardware: Hardware
    store: Store


class Labels(NamedTuple):
    """What one fit may learn from. The tables are rows of the tiles' index."""

    train: pd.DataFrame
    validation: pd.DataFrame
    seed: int


class EvaluationProtocol(ABC):
    """A way from an encoder and labels to a classifier. A fit is a folder with the file HEAD."""

    trains_encoder: ClassVar[bool] = False  # if so it needs pixels, and a fit has the encoder's weights too
    needs_unlabelled: ClassVar[bool] = False

    def __init__(self, inputs: MethodInputs) -> None:
        self.inputs = inputs

    @abstractmethod
    def cache_key(self, labels: Labels) -> object:
        """All that the fit depends on."""

    @abstractmethod
    def fit(
        self, labels: Labels, folder: Path, checkpoint: Path, log: Callable[[dict[str, float]], None]
    ) -> None:
        """Fills the folder."""

    def predict(self, fitted: Path, rows: pd.DataFrame) -> np.ndarray:
        """Probabilities [rows, classes]."""
        return load_head(fitted / HEAD).probabilities(self.features[rows.index])

    @property
    def test_views(self) -> int:
        return 1

    @cached_property
    def features(self) -> np.ndarray:
        return self.inputs.features()
