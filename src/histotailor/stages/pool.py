"""The unlabelled tiles that may be learnt from."""

import pandas as pd

from histotailor.stages import layout
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View


def pool_tiles(name: str, *views: View, stains: bool = True) -> Tiles:
    """A set's tiles in those views, each with its `patient`. Test and external patients are left out."""
    tiles = Tiles.open(layout.shards(layout.TILES / name), layout.STAINS / name if stains else None)
    return tiles.having(tiles.showing(*views).index.merge(pd.read_parquet(layout.POOL), on="source"))
