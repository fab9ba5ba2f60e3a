"""Finds the two stain vectors of each tile of some shards, by way of the store."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from histotailor.report.pictures import Example, Examples
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.study import Study
from histotailor.terminal import track
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View

STAINS = "stains.arrow"
BATCH = 512
EXAMPLES = 4
MOST_SEARCHED = 20  # shards, for the examples


def stored_stains(study: Study, files: Sequence[Path]) -> Iterator[tuple[Path, int]]:
    """Each shard's entry in the store, and its size."""
    store = study.store("stain")
    for file in track(files, "Separating stains", len(files), "shards"):
        tiles = Tiles.open([file])
        key = (tiles.index[["digest"]], study.params.stain)
        yield store.resumable(key, partial(_separate, study, tiles)), len(tiles)


def separate_shards(study: Study, files: Sequence[Path], out: Path) -> int:
    store, total = study.store("stain"), 0
    for file, (entry, size) in zip(files, stored_stains(study, files), strict=True):
        link(entry / STAINS, out / file.name)
        total += size
    if total:
        tiles = Tiles.open(files[:MOST_SEARCHED], out).only_views(View("he", study.params.tile.size_px))
        tiles = tiles.with_rows(tiles.index.sort_values("digest")[: 8 * EXAMPLES])
        entry = store.resumable((tiles.contents(), study.params.stain), partial(_examples, study, tiles))
        link(entry, out)
    return total


def _examples(study: Study, tiles: Tiles, folder: Path) -> None:
    """A few well stained tiles, each with its two stains drawn apart."""
    import torch

    from histotailor.stain.vahadane import concentrations

    samples = []
    if len(tiles):
        images, stains = tiles.load(np.arange(len(tiles))), tiles.stains()
        amounts = concentrations(torch.tensor(images), torch.tensor(stains), study.params.stain).numpy()
        for row in np.argsort(images.mean((1, 2, 3)))[: 2 * EXAMPLES : 2]:
            apart = np.exp(-np.einsum("cs,shw->schw", stains[row], amounts[row]))
            samples.append(Example.of("tile, haematoxylin, eosin", np.stack([images[row] / 255, *apart])))
    Examples(samples=samples).save(folder / paths.EXAMPLES)


def _separate(study: Study, tiles: Tiles, folder: Path) -> None:
    stains = np.zeros((len(tiles), 3, 2), np.float32)
    for view, rows in tiles.index.groupby("view").indices.items():
        # These import torch, which a run that finds all its work in the store is spared.
        from histotailor.stain.vahadane import estimate
        from histotailor.training.batches import map_tiles

        stains[rows] = map_tiles(
            partial(estimate, settings=study.params.stain),
            tiles.only_views(view),
            study.hardware.device,
            BATCH,
        )
    shard.write_stains(folder / STAINS, stains)
