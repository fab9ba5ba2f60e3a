"""Frozen features, kept by each tile's content, so that no tile is embedded twice."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from histotailor.store import Store
from histotailor.terminal import console, track
from histotailor.tiles.tiles import Tiles

CHUNK = 512
FEATURES = "features.npz"


def features_of(tiles: Tiles, store: Store, embed: Callable[[Tiles], np.ndarray]) -> np.ndarray:
    """[N, features]. The store's folder is one encoder's own."""

    def build(chunk: pd.DataFrame, folder: Path) -> None:
        np.savez(folder / FEATURES, digests=chunk.digest.to_numpy("U16"), features=embed(tiles.having(chunk)))

    known: dict[str, np.ndarray] = {}

    def remember(file: Path) -> None:
        with np.load(file) as saved:
            known.update(zip(saved["digests"].tolist(), saved["features"], strict=True))

    for file in sorted(store.folder.glob(f"[!.]*/{FEATURES}")):
        remember(file)
    new = tiles.index[~tiles.index.digest.isin(known)].drop_duplicates("digest")
    chunks = [new[start : start + CHUNK] for start in range(0, len(new), CHUNK)]
    for chunk in track(chunks, "Embedding", len(chunks)):
        remember(store.resumable(chunk[["digest"]], partial(build, chunk)) / FEATURES)
    console.print(f"Embedded {len(new)} of {len(tiles)} tiles.")
    return np.stack([known[digest] for digest in tiles.index.digest])
