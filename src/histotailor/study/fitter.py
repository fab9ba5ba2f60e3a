"""One method's fits under its protocols, by way of the store, so that each is made once."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from histotailor.models.card import WEIGHTS, EncoderCard, Member
from histotailor.models.settings import COLOUR
from histotailor.problems import refusal
from histotailor.protocols.base import HEAD, EvaluationProtocol, Labels, MethodInputs
from histotailor.protocols.registry import PROTOCOLS
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.features import MethodFeatures, concatenated
from histotailor.study.labelled import LabelledInfo
from histotailor.study.methods import method_settings
from histotailor.study.study import Study


class Fitter:
    def __init__(self, study: Study, name: str, about: LabelledInfo, empty_class: str | None) -> None:
        self.study, self.name, self.method = study, name, method_settings(study.params, name)
        self.store = study.store("finetune")
        self.encoder_folder = (
            self.store.resumable(COLOUR, self._save_colour) if name == COLOUR else paths.PRETRAIN / name
        )
        self.encoder = EncoderCard.load(self.encoder_folder).encoder
        self.view = self.encoder.view(about.size_um, about.size_px)
        self.tiles = about.tiles(self.view if self.method.trains_encoder else None)
        inputs = MethodInputs(
            encoder_folder=self.encoder_folder,
            view=self.view,
            tiles=self.tiles,
            class_count=len(about.classes),
            features=self._features("labelled"),
            unlabelled_features=self._features("patches"),
            finetune=self.method.finetune,
            kmeans=study.params.cluster,
            empty_class=about.classes.index(empty_class) if empty_class else None,
            stain=study.params.stain,
            seed=study.params.seed,
            hardware=study.hardware,
            store=self.store,
        )
        self.protocols: dict[str, EvaluationProtocol] = {
            protocol: PROTOCOLS[protocol](inputs) for protocol in self.method.protocols
        }

    def fit(self, protocol: str, learning: pd.DataFrame, seed: int, title: str) -> Path:
        """The fit's folder. `learning` has the rows whose `split` is train or validation."""
        labels = Labels(learning[learning.split == "train"], learning[learning.split == "validation"], seed)
        key = (
            protocol,
            self.protocols[protocol].inputs.class_count,
            self.protocols[protocol].cache_key(labels),
        )

        def log(metrics: dict[str, float]) -> None:
            self.study.tracker.log({f"{title}/{name}": value for name, value in metrics.items()})

        checkpoint = self.store.checkpoint(key)
        return self.store.resumable(
            key, lambda folder: self.protocols[protocol].fit(labels, folder, checkpoint, log)
        )

    def save_member(self, protocol: str, fitted: Path, out: Path) -> None:
        """Puts a fit in the stage's output, as a member of a model."""
        member = Member(
            method=self.name,
            weight=1,
            encoder=self.encoder,
            size_px=self.view.size_px,
            test_views=self.protocols[protocol].test_views,
            protocol=protocol,
        )
        weights, head = member.files(out)
        link((fitted if PROTOCOLS[protocol].trains_encoder else self.encoder_folder) / WEIGHTS, weights)
        link(fitted / HEAD, head)
        (out / paths.MEMBER).write_text(member.model_dump_json(), encoding="utf-8")

    def _features(self, kind: str) -> Callable[[], np.ndarray]:
        if (self.name, kind) == (COLOUR, "labelled"):  # too quick to need a stage of its own
            return lambda: concatenated(
                [*MethodFeatures(self.study, COLOUR, self.encoder_folder, None).of_labelled().values()]
            )
        folder = paths.FEATURES / self.name
        if self.method.has_frozen_protocol and self.name != COLOUR and not folder.exists():
            fix = "Run `dvc repro`. If you have edited dvc.yaml, add its template's masks and embed."
            raise refusal(folder, "is missing", fix)
        return lambda: concatenated(sorted((folder / kind).glob("*.arrow")))

    def _save_colour(self, folder: Path) -> None:
        from histotailor.models.encoder import Encoder  # imports torch

        Encoder(self.method.encoder).save(folder)
