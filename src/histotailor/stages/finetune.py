"""Fits one method's classifier for every protocol, budget and fold, and predicts the held-out tiles."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.torch import load_file
from scipy.special import softmax

from histotailor.cohort.names import plain
from histotailor.evaluation import protocols
from histotailor.evaluation.budgets import LEARNING, subsets
from histotailor.evaluation.scores import numbers, with_probabilities
from histotailor.models.card import WEIGHTS, EncoderCard, Member
from histotailor.models.encoder import Encoder, save_weights
from histotailor.models.model import Classifier
from histotailor.models.settings import COLOUR, EncoderSettings
from histotailor.problems import Problem, refusal
from histotailor.stages import layout
from histotailor.stages.labelled import PATIENTS, SPLITS, Labelled
from histotailor.stages.study import Study
from histotailor.store import digest, link, seeded
from histotailor.terminal import console, report
from histotailor.tiles.tiles import Tiles
from histotailor.training.batches import infer
from histotailor.training.device import Device

TILE = ["split", "path", "x", "y", "patient", "site", "label"]


def run(study: Study, method: str) -> None:
    params, classes, out = study.params, Labelled.load().classes, layout.FINETUNE / method
    out.mkdir(parents=True, exist_ok=True)
    if not classes:
        pd.DataFrame().to_parquet(out / layout.PREDICTIONS)
        return
    tiles = Tiles.open(layout.shards(layout.LABELLED), layout.LABELLED / "stains")
    index = tiles.index.merge(pd.read_parquet(PATIENTS), on="source")
    tiles = tiles.having(index.assign(target=numbers(index.label, classes)))
    splits = pd.read_parquet(SPLITS)
    refuse_seen(layout.PRETRAIN / method, index[index.role.isin(["test", "external"])])

    fitter, undersample = Fitter(study, method, tiles, len(classes)), _undersampling(study, classes)
    tables = []
    for fold, patients in splits.groupby("fold"):
        index = tiles.index.assign(split=tiles.index.patient.map(patients.set_index("patient").split))
        seed = int(seeded(params.seed, fold).integers(2**31))
        chosen = subsets(index, params.budgets, undersample, params.seed)
        for protocol in ["linear"] if method == COLOUR else params.protocols:
            for budget, learning in chosen.items():
                console.print(f"{method}: {protocol}, fold {fold}, budget {budget} ({len(learning)} labels)")
                held = pd.concat(
                    [learning[learning.split == "validation"], index[~index.split.isin(LEARNING)]]
                )
                weights = fitter.fit(protocol, learning, seed)
                table = held[TILE].assign(method=method, protocol=protocol, budget=budget, fold=fold)
                tables.append(with_probabilities(table, fitter.predict(protocol, weights, held), classes))
            # Budgets rise, so these are the weights of the largest.
            link(weights, out / f"{protocol}-{fold}" / WEIGHTS)
            member = Member(
                method=method, weight=1, encoder=fitter.settings, test_views=fitter.views(protocol)
            )
            (out / f"{protocol}-{fold}" / layout.MEMBER).write_text(
                member.model_dump_json(), encoding="utf-8"
            )
    pd.concat(tables).to_parquet(out / layout.PREDICTIONS, index=False)


def refuse_seen(encoder: Path, scored: pd.DataFrame) -> None:
    """Refuses to score an encoder on a patient, or a file, that it was pretrained on."""
    if (encoder / layout.SEEN).exists():
        seen = pd.read_parquet(encoder / layout.SEEN)
        if len(both := scored.patient[scored.patient.isin(seen.patient) | scored.source.isin(seen.source)]):
            cause = f"was pretrained on '{both.iloc[0]}', who is now a test patient"
            raise refusal(encoder, cause, "Pretrain it again with `dvc repro`.")


def _undersampling(study: Study, classes: list[str]) -> dict[str, str]:
    known, pairs = {plain(name): name for name in classes}, {}
    for name, like in study.params.finetune.undersample.items():
        if plain(name) in known and plain(like) in known:
            pairs[known[plain(name)]] = known[plain(like)]
        else:
            cause = f"'{name}' and '{like}' are not both classes of this cohort, so this has no effect"
            report([Problem("finetune.undersample", cause, blocks=False)])
    return pairs


@dataclass
class Fitter:
    """Fits and predictions by way of the store, so that each is made once."""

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
