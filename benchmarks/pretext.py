"""Is each pretext task learnt? Run in a study after `dvc repro stain`: python benchmarks/pretext.py

Each task trains on the pretraining pool, and is scored on the patients outside it.
"""

import time

import numpy as np
import pandas as pd
import torch
import typer
from scipy import stats
from torch.nn.functional import l1_loss, pad, unfold

from histotailor.store import seeded_rng
from histotailor.study import paths, tasks
from histotailor.study.methods import method_settings
from histotailor.study.study import Study
from histotailor.tiles.tiles import Tiles
from histotailor.training.batches import batches
from histotailor.training.device import Device
from histotailor.training.loop import evaluate, fit
from histotailor.training.task import Plan

KERNEL = 9


def shuffled_targets(kind):
    class Shuffled(kind):
        def plan(self, index, rng):
            rows, targets = super().plan(index, rng)
            return Plan(rows, rng.permutation(targets) if self.training else targets)

    return Shuffled


def pairs(task, tiles, device):
    """Every haematoxylin image and every eosin image."""
    every = batches(tiles, task.eval().plan(tiles.index, seeded_rng(0)), 256, device)
    return [torch.cat(images) for images in zip(*map(task.pair, every), strict=True)]


def neighbourhoods(images):
    patches = unfold(pad(images, [KERNEL // 2] * 4, mode="reflect"), KERNEL).mT.flatten(0, 1)
    return pad(patches, (0, 1), value=1)


def best_linear_map(haematoxylin, eosin):
    """The KERNEL × KERNEL filter and offset of least L1 error, by reweighted least squares."""
    chosen = torch.randperm(len(eosin))[: 1_000_000 // eosin[0].numel()]
    inputs, targets = neighbourhoods(haematoxylin[chosen]).double(), eosin[chosen].flatten().double()
    weights = torch.ones_like(targets)
    for _ in range(20):
        weighted = inputs.T * weights
        solution = torch.linalg.solve(weighted @ inputs, weighted @ targets)
        weights = 1 / (inputs @ solution - targets).abs().clamp_min(1e-4)
    return solution.float()


def interval(values):
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):.3f} ± {half:.3f}"


def main(samples: int = 32768, stain_samples: int = 16384) -> None:
    study = Study.open()
    seed, device = study.params.seed, Device.choose(study.local.device, study.workers)
    tiles = Tiles.open(paths.shards(paths.TILES / "regions"), paths.STAINS / "regions")
    pool = pd.read_parquet(paths.POOL)
    train = tiles.with_rows(tiles.index.merge(pool, on="source"))
    others = tiles.index[~tiles.index.source.isin(pool.source)]
    unseen = [tiles.with_rows(rows.assign(patient=source)) for source, rows in others.groupby("source")]
    print(f"{len(train)} images to train on. Means ± 95% intervals over {len(unseen)} unseen slides.")

    def trained(method, count, wrap=lambda kind: kind):
        context, (kind, options) = tasks.context(study, method), tasks.task_of(study.params, method)
        recipe = method_settings(study.params, method).pretrain.model_copy(
            update={"epochs": 1, "samples": count}
        )
        device.seed(seed)
        task, start = wrap(kind)(context, **options.model_dump()), time.perf_counter()
        fit(task, train, None, recipe, seed, device)
        scores = pd.DataFrame(evaluate(task, slide, recipe, seed, device) for slide in unseen)
        return task, scores, f"{count} samples, {time.perf_counter() - start:.0f} s"

    chances = {"grid": ("accuracy", study.params.regions.cells**-2), "contained": ("inside_accuracy", 0.5)}
    for method, (metric, chance) in chances.items():
        _, real, cost = trained(method, samples)
        _, control, _ = trained(method, samples, shuffled_targets)
        print(
            f"{method} {metric}: {interval(real[metric])}; trained on shuffled targets "
            f"{interval(control[metric])}; chance {chance:.3f} ({cost})",
            flush=True,
        )

    task, scores, cost = trained("stain", stain_samples)
    solution = best_linear_map(*pairs(task, train, device))
    linear = [
        float(l1_loss(neighbourhoods(haematoxylin) @ solution, eosin.flatten()))
        for haematoxylin, eosin in (pairs(task, slide, device) for slide in unseen)
    ]
    print(f"stain L1: {interval(scores.loss)}; best linear map {interval(linear)} ({cost})")


if __name__ == "__main__":
    typer.run(main)
