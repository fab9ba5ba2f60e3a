"""The pool: the unlabelled tiles that may be learnt from. None is of a fixed test or external patient.

Where the test patients rotate, every patient is in it.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from histotailor.store import seeded_rng
from histotailor.study import paths
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View


def pool_tiles(name: str, *views: View, most_rows: int | None = None, seed: int = 0) -> Tiles:
    """A set's tiles in those views, with their stains and each one's `patient`.

    If there are over `most_rows`, only a random share of each shard's places is opened.
    """
    files, patients = paths.shards(paths.TILES / name), pool_patients()
    total = sum(in_pool(shard.read(file), views, patients).sum() for file in files) if most_rows else 0
    share = min(1, most_rows / total) if most_rows and total else 1

    def select(table: pa.Table, places: np.ndarray) -> np.ndarray:
        kept = in_pool(table, views, patients)
        if share < 1 and kept.any():
            kept &= seeded_rng("pool", seed, table["digest"][0].as_py()).random(len(places))[places] < share
        return kept

    return with_patients(Tiles.open(files, paths.STAINS / name, select), patients)


def pool_patients() -> pd.Series:
    return pd.read_parquet(paths.POOL).set_index("source").patient.astype("category")


def in_pool(table: pa.Table, views: Sequence[View], patients: pd.Series) -> np.ndarray:
    sources = [source for source in table["source"].unique().to_pylist() if source in patients.index]
    is_learning = pc.is_in(table["source"], pa.array(sources, pa.string()))
    return np.array(pc.and_(is_learning, pc.is_in(table["view"], pa.array(map(str, views)))))


def with_patients(tiles: Tiles, patients: pd.Series) -> Tiles:
    # There may be a million, so the text that they share is kept once.
    index = tiles.index.astype({"source": "category", "view": "category"})
    index["patient"] = patients.reindex(index.source.cat.categories).array[index.source.cat.codes]
    return tiles.with_rows(index)
