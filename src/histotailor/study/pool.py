"""The unlabelled tiles that may be learnt from."""

import pandas as pd

from histotailor.study import paths
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View


def pool_tiles(name: str, *views: View, stains: bool = True) -> Tiles:
    """A set's tiles in those views, each with its `patient`. Test and external patients are left out."""
    files = paths.shards(paths.TILES / name)
    tiles = Tiles.open(files, paths.STAINS / name if stains else None)
    # There may be millions, so the text that they share is kept once.
    index = tiles.index.astype({"source": "category", "view": "category"})
    del tiles
    patients = pd.read_parquet(paths.POOL).set_index("source").patient.astype("category")
    index["patient"] = patients.reindex(index.source.cat.categories).array[index.source.cat.codes]
    return Tiles(files, index[index.view.isin(map(str, views)) & index.patient.notna()])
