"""Makes one method's encoder."""

from pathlib import Path

import pandas as pd

from histotailor.cohort.splits import held_out
from histotailor.models.encoder import Encoder
from histotailor.problems import refusal
from histotailor.stages import layout
from histotailor.stages.methods import resolve
from histotailor.stages.study import Study
from histotailor.store import link, seeded
from histotailor.terminal import console
from histotailor.tiles.tiles import Tiles
from histotailor.training.device import Device
from histotailor.training.loop import Metrics, fit


def run(study: Study, method: str) -> None:
    seed, store = study.params.seed, study.store("pretrain", method)
    context, recipe, kind, options = resolve(study.params, method)
    device = Device.choose(study.local.device, study.workers)
    device.seed(seed)
    if kind is None:
        entry = store.resumable((context.encoder, seed), lambda folder: Encoder(context.encoder).save(folder))
        link(entry, layout.PRETRAIN / method)
        return

    tiles = Tiles.open(layout.shards(layout.TILES), layout.STAINS)
    tiles = tiles.having(tiles.index.merge(pd.read_parquet(layout.POOL), on="source"))
    key = (kind.__qualname__, options, context, recipe, seed, tiles.contents())

    def build(folder: Path) -> None:
        task = kind(context, **options.model_dump())
        usable = tiles.index.patient.iloc[task.plan(tiles.index, seeded(seed)).rows[:, 0]]
        if usable.empty:
            fix = (
                f"See {layout.TILES}/thumbnails, and lower regions.min_tissue, regions.cells or tile.size_um."
            )
            raise refusal(
                f"methods.{method}", "no patient outside the test set has tiles to pretrain on", fix
            )
        held = tiles.index.patient.isin(held_out(usable, seed))
        train, validation = tiles.having(tiles.index[~held]), tiles.having(tiles.index[held])
        history = fit(task, train, validation or None, recipe, seed, device, store.checkpoint(key), _log)
        task.encoder.save(folder)
        pd.DataFrame(history).to_csv(folder / layout.HISTORY, index=False)
        tiles.index[["patient", "source"]].drop_duplicates().to_parquet(folder / layout.SEEN, index=False)

    link(store.resumable(key, build), layout.PRETRAIN / method)


def _log(metrics: Metrics) -> None:
    console.print("  ".join(f"{name} {value:.4g}" for name, value in metrics.items()))
