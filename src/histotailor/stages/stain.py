"""Finds each tile's two stain vectors."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from histotailor.stages import layout
from histotailor.stages.study import Study
from histotailor.stain.settings import StainSettings
from histotailor.stain.vahadane import estimate
from histotailor.store import link
from histotailor.terminal import console, track
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.training.batches import infer
from histotailor.training.device import Device

STAINS = "stains.arrow"
BATCH = 512


def run(study: Study) -> None:
    separate_shards(study, layout.shards(layout.TILES), layout.STAINS)


def separate_shards(study: Study, files: Sequence[Path], out: Path) -> None:
    store, settings = study.store("stain"), study.params.stain
    device = Device.choose(study.local.device, study.workers)
    out.mkdir(parents=True, exist_ok=True)
    total = 0
    for file in track(files, "Separating stains", len(files)):
        tiles = Tiles.open([file])
        entry = store.resumable(
            (tiles.index[["digest"]], settings), partial(_separate, tiles, settings, device)
        )
        link(entry / STAINS, out / file.name)
        total += len(tiles)
    console.print(f"Stains of {total} tiles in {out}.")


def _separate(tiles: Tiles, settings: StainSettings, device: Device, folder: Path) -> None:
    stains = np.zeros((0, 3, 2), np.float32)
    if len(tiles):
        stains = infer(partial(estimate, settings=settings), tiles, device, BATCH)
    shard.write_stains(folder / STAINS, stains)
