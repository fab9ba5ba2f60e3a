"""Makes one method's encoder."""

from pathlib import Path

import pandas as pd
import torch

from histotailor.cohort.splits import held_out
from histotailor.models.encoder import Encoder
from histotailor.pretext.base import Pretext
from histotailor.problems import Problem, refusal
from histotailor.report.pictures import Example, Examples
from histotailor.store import link, seeded_rng
from histotailor.study import paths, tasks
from histotailor.study.methods import checkpoint_contents, method_settings
from histotailor.study.pool import pool_tiles
from histotailor.study.study import Study
from histotailor.terminal import console, report
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View
from histotailor.training.batches import batches
from histotailor.training.device import Device
from histotailor.training.loop import Metrics, fit

EXAMPLES = 4


def run(study: Study, method: str) -> None:
    seed, store, out = study.params.seed, study.store("pretrain", method), paths.PRETRAIN / method
    settings, context = method_settings(study.params, method), tasks.context(study, method)
    start = (settings.encoder, checkpoint_contents(study, settings.encoder), seed)
    device = Device.choose(study.local.device, study.workers)
    device.seed(seed)
    if not study.params.methods[method].task:
        if device.ranks.is_main:
            link(store.resumable(start, lambda folder: Encoder(context.encoder).save(folder)), out)
        return

    kind, options = tasks.task_of(study.params, method)
    stains = ("he", "ihc") if kind.needs_ihc else ("he",)
    tiles = pool_tiles(kind.tiles, *(View(stain, context.size_px) for stain in stains))
    geometry = {"regions": context.cells, "zooms": context.fields_um}.get(kind.tiles)
    key = (start, kind.__qualname__, options, context.stain, geometry, settings.pretrain, tiles.contents())

    def log(metrics: Metrics) -> None:
        if device.ranks.is_main:
            console.print("  ".join(f"{name} {value:.4g}" for name, value in metrics.items()))
            study.tracker.log(metrics)

    def build(folder: Path | None) -> None:
        task = kind(context, **options.model_dump())
        usable = tiles.index.patient.iloc[task.plan(tiles.index, seeded_rng(seed)).rows[:, 0]]
        if usable.empty:
            cause = f"no patient outside the test set has {kind.tiles} to pretrain on"
            raise refusal(f"methods.{method}", cause, f"See {paths.TILES / kind.tiles}/thumbnails.")
        held = tiles.index.patient.isin(held_out(usable, seed))
        train, validation = tiles.with_index(tiles.index[~held]), tiles.with_index(tiles.index[held])
        history = fit(
            task, train, validation or None, settings.pretrain, seed, device, store.checkpoint(key), log
        )
        if not folder:
            return
        task.encoder.save(folder)
        pd.DataFrame(history).to_csv(folder / paths.HISTORY, index=False)
        tiles.index[["patient", "source"]].drop_duplicates().to_parquet(folder / paths.SEEN, index=False)
        _examples(task, validation or train, history[-1], device).save(folder / paths.EXAMPLES)

    # Every rank trains, and the leader alone writes.
    is_done = device.ranks.broadcast(store.entry(key).exists())
    if not device.ranks.is_main:
        return None if is_done else build(None)
    link(store.resumable(key, build), out)
    if warning := Examples.load(out / paths.EXAMPLES).warning:
        report([Problem(f"methods.{method}", warning, blocks=False)])


@torch.no_grad()
def _examples(task: Pretext, tiles: Tiles, last_epoch: Metrics, device: Device) -> Examples:
    rng = seeded_rng("examples")
    plan = task.plan(tiles.index, rng)
    plan = plan.take(rng.permutation(len(plan.rows))[:EXAMPLES])
    pictures, captions = task.examples(next(batches(tiles, plan, EXAMPLES, device)))
    samples = list(map(Example.of, captions, pictures.float().cpu().numpy()))
    description = (type(task).__doc__ or "").strip().partition("\n")[0]
    return Examples(description=description, warning=task.warning(last_epoch), samples=samples)
