"""Frozen features, kept by each tile's content, so that no tile is embedded twice."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from histotailor.evaluation import protocols
from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.models.encoder import Encoder
from histotailor.store import Store, digest
from histotailor.study.study import Study
from histotailor.terminal import console, track
from histotailor.tiles.tiles import Tiles
from histotailor.training.device import Device

CHUNK = 512
FEATURES = "features.npz"


def encoder_identity(folder: Path, device: Device) -> str:
    """All that its features depend on, besides the tiles."""
    settings = EncoderCard.load(folder).encoder
    return digest(settings, folder / WEIGHTS, str(protocols.frozen_precision(settings, device)))


def features_store(study: Study, identity: str) -> Store:
    return Store(study.store("finetune").entry(identity).with_suffix(".features"), "")


def frozen_features(
    study: Study, encoder: Path, tiles: Tiles, device: Device, apart: bool = False
) -> np.ndarray:
    """[N, features] by the encoder in that folder, or [N, variants, features] if they are wanted apart."""
    store, load = (
        features_store(study, encoder_identity(encoder, device)),
        cache(partial(Encoder.load, encoder)),
    )

    def embed(chunk: Tiles) -> np.ndarray:
        return protocols.embed(load(), chunk, device)

    def build(chunk: pd.DataFrame, folder: Path) -> None:
        np.savez(
            folder / FEATURES, digests=chunk.digest.to_numpy("U16"), features=embed(tiles.with_index(chunk))
        )

    known: dict[str, np.ndarray] = {}
    wanted = pd.Index(tiles.index.digest.unique())

    def remember(file: Path) -> None:
        with np.load(file) as saved:
            rows = np.flatnonzero(wanted.get_indexer(saved["digests"]) >= 0)
            features = saved["features"][rows]
            known.update(
                zip(saved["digests"][rows].tolist(), features if apart else features.mean(1), strict=True)
            )

    for file in sorted(store.folder.glob(f"[!.]*/{FEATURES}")):
        remember(file)
    new = tiles.index[~tiles.index.digest.isin(known)].drop_duplicates("digest")
    chunks = [new[start : start + CHUNK] for start in range(0, len(new), CHUNK)]
    for chunk in track(chunks, "Embedding", len(chunks)):
        remember(store.resumable(chunk[["digest"]], partial(build, chunk)) / FEATURES)
    console.print(f"Embedded {len(new)} of {len(tiles)} tiles.")
    return np.stack([known[own] for own in tiles.index.digest])
