"""The pool's patches, which whitening and k-means learn from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from histotailor.features.places import PlacesToEmbed
from histotailor.study import paths
from histotailor.study.pool import in_pool, pool_patients, with_patients
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View


def pool_patches(view: View, most: int | None = None, files: Sequence[Path] | None = None) -> Tiles:
    """The patches in that view. A sample of `most` is those with the lowest digests, so it is stable."""
    files, patients = files or paths.shards(paths.TILES / "patches"), pool_patients()
    lowest = np.zeros(0, "U16")
    for table in map(shard.read, files) if most else ():
        lowest = np.union1d(lowest, _digests(table)[in_pool(table, [view], patients)])[:most]

    def select(table: pa.Table, places: np.ndarray) -> np.ndarray:
        kept = in_pool(table, [view], patients)
        return kept & np.isin(_digests(table), lowest) if most else kept

    return with_patients(Tiles.open(files, select=select), patients)


def patch_places(patches: Tiles) -> PlacesToEmbed:
    """A lossless patch of a tile image is that image, so it shares the features of the labelled tile."""
    is_image = [patches.files[number].name.startswith("images-") for number in patches.index.shard]
    is_whole = all(is_image) and len(patches) > 0 and patches.is_lossless(0)
    return PlacesToEmbed.in_shards(patches, patches.index.source if is_whole else None)


def _digests(table: pa.Table) -> np.ndarray:
    return table["digest"].to_numpy().astype("U16")
