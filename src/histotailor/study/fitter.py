"""One method's fits and predictions, by way of the store, so that each is made once."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from histotailor.evaluation import protocols
from histotailor.evaluation.budgets import LEARNING
from histotailor.models import heads
from histotailor.models.card import WEIGHTS, EncoderCard, Member
from histotailor.models.encoder import Encoder, save_weights
from histotailor.models.model import Classifier
from histotailor.models.settings import COLOUR
from histotailor.problems import refusal
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.features import encoder_identity, features_store, frozen_features
from histotailor.study.labelled import Labelled
from histotailor.study.methods import method_settings
from histotailor.study.pool import pool_tiles
from histotailor.study.study import Study
from histotailor.tiles.tiles import Tiles
from histotailor.training.batches import infer
from histotailor.training.device import Device
from histotailor.training.loop import Metrics

HEAD = "head.safetensors"
MOST_WHITENING = 1024  # unlabelled tiles


class Fitter:
    def __init__(self, study: Study, name: str, about: Labelled, empty: str | None) -> None:
        self.study, self.name, self.method = study, name, method_settings(study.params, name)
        self.classes, self.empty = len(about.classes), about.classes.index(empty) if empty else None
        self.store = study.store("finetune")
        self.device = Device.choose(study.local.device, study.workers)
        self.folder = paths.PRETRAIN / name
        if name == COLOUR:
            self.folder = self.store.resumable(COLOUR, Encoder(self.method.encoder).save)
        self.settings = EncoderCard.load(self.folder).encoder
        self.identity = encoder_identity(self.folder, self.device)
        features_store(study, self.identity)  # in use, though all fits may be found without it
        self.view = self.settings.view(about.size_um, about.size_px)
        self.tiles = about.tiles(self.view)

    def _features(self, tiles: Tiles) -> np.ndarray:
        return frozen_features(self.study, self.folder, tiles, self.device)

    @cached_property
    def features(self) -> np.ndarray:
        return self._features(self.tiles)

    @cached_property
    def _centres(self) -> Path:
        """The store's entry for the k-means of the unlabelled patches."""
        tiles = pool_tiles("patches", self.view, stains=False)
        count, seed = self.study.params.cluster.count, self.study.params.seed
        return self.store.resumable(
            (self.identity, tiles.index[["digest"]], count, seed),
            lambda folder: np.save(
                folder / "centres.npy", protocols.centres(self._features(tiles), count, seed)
            ),
        )

    @cached_property
    def _whitening(self) -> Path | None:
        """The store's entry for the linear protocol's basis, if the encoder has variants."""
        if self.settings.variants == 1:
            return None
        tiles = pool_tiles("patches", self.view, stains=False)
        tiles = tiles.with_index(tiles.index.sort_values("digest")[:MOST_WHITENING])
        if not tiles:
            cause = "no patient outside the test set has patches to learn its variants from"
            raise refusal(f"methods.{self.name}", cause, f"See {paths.TILES}/patches/thumbnails.")

        def build(folder: Path) -> None:
            variants = frozen_features(self.study, self.folder, tiles, self.device, apart=True)
            np.save(folder / "basis.npy", protocols.whitening(variants))

        return self.store.resumable((self.identity, tiles.index[["digest"]]), build)

    def _settings(self, protocol: str) -> object:
        """What a fit under the protocol depends on, besides the encoder and the labels."""
        if protocol == "linear":
            return self.method.finetune.linear_c, self._whitening and self._whitening.name
        if protocol == "cluster":
            return self._centres.name, self.empty
        return self.method.finetune.model_dump(exclude={"linear_c", "refit"}), self.study.params.stain

    def _test_views(self, protocol: str) -> int:
        return self.method.finetune.test_views if protocol == "finetune" else 1

    def fit(self, protocol: str, learning: pd.DataFrame, seed: int, title: str) -> Path:
        """A folder with the head, and with the encoder's weights if they were trained."""
        train, validation = (learning[learning.split == split] for split in LEARNING)
        contents = (
            self.tiles.with_index(learning)
            .contents()
            .drop(columns=["path", "patient", "site", "role", "label"])
        )
        key = (self.identity, protocol, self._settings(protocol), self.classes, contents, seed)

        def log(metrics: Metrics) -> None:
            self.study.tracker.log({f"{title}/{name}": value for name, value in metrics.items()})

        def build(folder: Path) -> None:
            head: torch.nn.Module
            targets = train.target.to_numpy()
            if protocol == "linear":
                basis = np.load(self._whitening / "basis.npy") if self._whitening else None
                c = self.method.finetune.linear_c
                head = protocols.linear(self.classes, self.features[train.index], targets, c, basis)
            elif protocol == "cluster":
                centres = np.load(self._centres / "centres.npy")
                head = protocols.cluster(
                    self.classes, centres, self.features[train.index], targets, self.empty
                )
            else:
                encoder = Encoder.load(self.folder)
                head = protocols.finetune(
                    encoder,
                    self.classes,
                    self.tiles.with_index(train),
                    self.tiles.with_index(validation),
                    self.method.finetune,
                    self.study.params.stain,
                    seed,
                    self.device,
                    self.store.checkpoint(key),
                    log,
                ).head
                save_weights(encoder.network.state_dict(), folder / WEIGHTS)
            save_weights(head.state_dict(), folder / HEAD)

        return self.store.resumable(key, build)

    @torch.no_grad()
    def predict(self, protocol: str, fitted: Path, held: pd.DataFrame) -> np.ndarray:
        def build(folder: Path) -> None:
            head = heads.load(fitted / HEAD)
            if protocol == "finetune":
                classifier = self.device.place(
                    Classifier(Encoder.restore(self.settings, fitted / WEIGHTS), head)
                )
                predict = partial(classifier.eval().probabilities, views=self._test_views(protocol))
                probabilities = infer(predict, self.tiles.with_index(held), self.device)
            else:
                parts = torch.from_numpy(self.features[held.index]).split(256)
                probabilities = torch.cat([head(part) for part in parts]).softmax(1).numpy()
            np.save(folder / "probabilities.npy", probabilities)

        return np.load(self.store.resumable((fitted.name, held[["digest"]]), build) / "probabilities.npy")

    def keep(self, protocol: str, fitted: Path, out: Path) -> None:
        """Puts a fit in the stage's output, as a member of a model."""
        member = Member(
            method=self.name,
            weight=1,
            encoder=self.settings,
            size_px=self.view.size_px,
            test_views=self._test_views(protocol),
            protocol=protocol,
        )
        weights, head = member.files(out)
        link((fitted if protocol == "finetune" else self.folder) / WEIGHTS, weights)
        link(fitted / HEAD, head)
        (out / paths.MEMBER).write_text(member.model_dump_json(), encoding="utf-8")
