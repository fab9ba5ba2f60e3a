"""Makes a method's network: from its starting weights, and by its pretext task if it has one."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import torch

from histotailor.cohort.names import caseless
from histotailor.models.encoder import Encoder
from histotailor.pretext.base import TARGETS, TAUGHT_PLACES, Pretext
from histotailor.problems import refusal
from histotailor.report.pictures import Example, Examples
from histotailor.store import seeded_rng, stable_fraction
from histotailor.study import paths, tasks
from histotailor.study.costs import timed_entry
from histotailor.study.pool import pool_tiles
from histotailor.study.starting_weights import checkpoint_contents
from histotailor.study.study import Study
from histotailor.terminal import console
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View
from histotailor.training.batches import batches
from histotailor.training.device import Device
from histotailor.training.loop import Metrics, fit
from histotailor.training.settings import Recipe

EXAMPLES = 4
# With a fixed number of samples, a run opens this many images for each, however large the pool is.
ROWS_FOR_EACH_SAMPLE, FEWEST_ROWS = 2, 400_000


def starting_network(study: Study, method: str) -> Path:
    """The store's folder for an encoder with no task. Encoders that differ only in whitening share it."""
    settings = study.params.starting_encoder(method).model_copy(update={"whiten": None})
    local = tasks.context(study, method).encoder.model_copy(update={"whiten": None})

    def build(folder: Path) -> None:
        study.hardware.device.seed(study.params.seed)
        Encoder(local).save(folder)

    key = (settings, checkpoint_contents(study, settings), study.params.seed)
    return study.store("pretrain", method).resumable(key, build)


def pretrained_network(study: Study, method: str, teacher_targets: Path | None) -> Path | None:
    """The store's folder for an encoder that its task has trained. Ranks but the main one get None."""
    params, store, device = study.params, study.store("pretrain", method), study.hardware.device
    settings, recipe, seed = params.starting_encoder(method), params.pretraining_recipe(method), params.seed
    context, (kind, options) = tasks.context(study, method), tasks.task_of(params, method)
    views = [View(stain, context.size_px) for stain in (("he", "ihc") if kind.needs_ihc else ("he",))]
    most_rows = recipe.samples and max(FEWEST_ROWS, ROWS_FOR_EACH_SAMPLE * recipe.samples * recipe.epochs)
    tiles = pool_tiles(kind.tiles, *views, most_rows=None if teacher_targets else most_rows, seed=seed)
    if teacher_targets:
        context = context._replace(teacher_targets=teacher_targets)
        places = pd.read_parquet(teacher_targets / TAUGHT_PLACES).reset_index(names="taught")
        tiles = tiles.with_rows(tiles.index.merge(places))
    geometry = {"regions": context.cells, "zooms": context.fields_um}.get(kind.tiles)
    start = (settings.model_copy(update={"whiten": None}), checkpoint_contents(study, settings), seed)
    key: tuple = (start, kind.__qualname__, options, context.stain, geometry, recipe, tiles.contents())
    key += (teacher_targets / TARGETS,) if teacher_targets else ()

    def log(metrics: Metrics) -> None:
        if device.ranks.is_main:
            console.print("  ".join(f"{name} {value:.4g}" for name, value in metrics.items()))
            study.tracker.log(metrics)

    def build(folder: Path | None) -> None:
        device.seed(seed)
        task = kind(context, **options.model_dump())
        usable = tiles.index.patient.iloc[task.plan(tiles.index, seeded_rng(seed)).rows[:, 0]]
        if usable.empty:
            cause = f"no patient outside the test set has {kind.tiles} to pretrain on"
            raise refusal(f"methods.{method}", cause, f"See {paths.TILES / kind.tiles}/thumbnails.")
        validates = tiles.index.patient.isin(validation_patients(usable, seed, recipe))
        train, validation = (
            tiles.with_rows(tiles.index[~validates]),
            tiles.with_rows(tiles.index[validates]),
        )
        history = fit(task, train, validation or None, recipe, seed, device, store.checkpoint(key), log)
        if not folder:
            return
        task.encoder.save(folder)
        pd.DataFrame(history).to_csv(folder / paths.HISTORY, index=False)
        tiles.index[["patient", "source"]].drop_duplicates().to_parquet(folder / paths.SEEN, index=False)
        _examples(task, validation or train, history[-1], device).save(folder / paths.EXAMPLES)

    is_done = device.ranks.broadcast(store.entry(key).exists())
    if device.ranks.is_main:
        return timed_entry(store, key, build, study.hardware)
    if not is_done:
        build(None)
    return None


def validation_patients(patients: Iterable[str], seed: int, recipe: Recipe) -> set[str]:
    """A fifth of them if they steer the training, and a few if they only give a curve.

    A lone patient is kept for training.
    """
    order = sorted(set(patients), key=lambda patient: stable_fraction("pretraining", seed, caseless(patient)))
    share = 0.2 if recipe.is_steered_by_validation else 0.05
    return set(order[: max(1, round(len(order) * share))]) if len(order) > 1 else set()


@torch.no_grad()
def _examples(task: Pretext, tiles: Tiles, last_epoch: Metrics, device: Device) -> Examples:
    rng = seeded_rng("examples")
    plan = task.plan(tiles.index, rng)
    plan = plan.take(rng.permutation(len(plan.rows))[:EXAMPLES])
    pictures, captions = task.examples(next(batches(tiles, plan, EXAMPLES, device)))
    samples = list(map(Example.of, captions, pictures.float().cpu().numpy()))
    description = (type(task).__doc__ or "").strip().partition("\n")[0]
    return Examples(description=description, warning=task.warning(last_epoch), samples=samples)
