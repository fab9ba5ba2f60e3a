"""The one training loop.

An epoch's plan and a step's randomness come from the seed and the position alone, so a run that
resumes from a checkpoint ends with the weights of one that was never stopped.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from histotailor.problems import refusal
from histotailor.store import seeded_rng
from histotailor.terminal import track
from histotailor.tiles.tiles import Tiles
from histotailor.training.batches import batches
from histotailor.training.checkpoint import Checkpoint, Metrics, Progress
from histotailor.training.device import Device
from histotailor.training.settings import Recipe
from histotailor.training.task import Plan, Task

WARM_UP = 0.15
PLATEAU_EPOCHS = 5
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def fit(
    task: Task,
    train: Tiles,
    validation: Tiles | None,
    recipe: Recipe,
    seed: int,
    device: Device,
    checkpoint: Path | None = None,
    log: Callable[[Metrics], None] = lambda metrics: None,
) -> list[Metrics]:
    """Trains `task` in place, and returns each epoch's metrics."""
    ranks = device.ranks
    if recipe.batch % ranks.world_size:
        cause = f"{recipe.batch} cannot be shared equally among {ranks.world_size} GPUs"
        raise refusal("batch", cause, "Change one of the two.")
    network = ranks.data_parallel(device.place(task), device.is_gpu)
    steps = math.ceil(
        (recipe.samples or len(task.train().plan(train.index, seeded_rng(seed)).rows)) / recipe.batch
    )
    kind = OPTIMIZERS[recipe.optimizer]
    optimizer = kind(task.parameters(), recipe.rate, weight_decay=recipe.weight_decay, fused=True)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=PLATEAU_EPOCHS)
    scaler = torch.amp.GradScaler(enabled=device.precision == torch.float16)
    parts: dict[str, Any] = {"task": task, "optimizer": optimizer, "plateau": plateau, "scaler": scaler}
    saved = Checkpoint(checkpoint, parts, device)
    progress = saved.restore()
    stops_early = validation is not None and recipe.patience is not None

    # A stop that comes while it validates waits for the next step too, and so loses nothing.
    with saved.delaying_stops():
        while (epoch := len(progress.history)) < recipe.epochs:
            if stops_early and epoch and progress.epochs_since_best() == recipe.patience:
                break
            rng = seeded_rng(seed, epoch)
            seeds = rng.integers(1 << 62, size=steps).tolist()
            plan = _epoch_plan(task.train(), train, steps * recipe.batch, rng)
            of_rank = plan.take(slice(progress.step * recipe.batch + ranks.rank, None, ranks.world_size))
            remaining = batches(train, of_rank, recipe.batch // ranks.world_size, device)
            for batch in track(
                remaining, f"Epoch {epoch + 1} of {recipe.epochs}", steps - progress.step, "steps"
            ):
                done = (epoch * steps + progress.step + 0.5) / (recipe.epochs * steps)
                if recipe.schedule == "one_cycle":
                    optimizer.param_groups[0]["lr"] = recipe.rate * _one_cycle(done)
                device.seed(seeds[progress.step] + ranks.rank)
                with device.autocast():
                    metrics = network(batch)
                optimizer.zero_grad()
                scaler.scale(metrics["loss"]).backward()
                scaler.step(optimizer)
                scaler.update()
                task.stepped(done)
                # Sums stay on the device, since reading one would make the host wait for it.
                progress.totals = {
                    name: value + progress.totals.get(name, 0) for name, value in ranks.mean(metrics).items()
                }
                progress.step += 1
                saved.save_if_due(progress)
            ranks.broadcast_buffers(task)

            record = {"epoch": epoch + 1} | {
                name: float(total) / steps for name, total in progress.totals.items()
            }
            if validation is not None:
                scores = evaluate(task, validation, recipe, seed, device)
                record |= {f"validation_{name}": value for name, value in scores.items()}
            if not all(map(math.isfinite, record.values())):
                saved.discard()
                raise refusal(
                    "rate", f"the loss is not finite in epoch {epoch + 1}", "Lower the learning rate."
                )
            if recipe.schedule == "plateau":
                plateau.step(record.get("validation_loss", record["loss"]))
            progress = Progress(history=[*progress.history, record], best=progress.best)
            if stops_early and progress.epochs_since_best() == 0:
                progress.best = {name: tensor.clone() for name, tensor in task.state_dict().items()}
            log(record)

    if progress.best:
        task.load_state_dict(progress.best)
    task.eval()
    return progress.history


@torch.no_grad()
def evaluate(task: Task, tiles: Tiles, recipe: Recipe, seed: int, device: Device) -> Metrics:
    """The task's mean metrics, on the same samples each time: one pass, but at most an epoch's worth."""
    rng = seeded_rng(seed, "validation")
    plan = task.eval().plan(tiles.index, rng)
    plan = plan.take(rng.permutation(len(plan.rows))[: recipe.samples])
    ranks = device.ranks
    plan = plan.take(slice(ranks.rank % len(plan.rows), None, ranks.world_size))
    device.seed(seed)  # a task may augment here too
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device.torch_device))
    with device.autocast():
        for batch in batches(tiles, plan, recipe.batch, device):
            for name, value in (task(batch) | {"samples": torch.ones(())}).items():
                totals[name] += value * len(batch.targets)
    means = ranks.mean(totals)
    samples = means.pop("samples")
    return {name: float(total / samples) for name, total in means.items()}


def _epoch_plan(task: Task, tiles: Tiles, samples: int, rng: np.random.Generator) -> Plan:
    """Shuffled passes, end to end, cut to length."""
    passes: list[Plan] = []
    length = 0
    while length < samples:
        plan = task.plan(tiles.index, rng)
        if not len(plan.rows):
            raise refusal(type(task).__name__, "has no tiles to train on")
        passes.append(plan.take(rng.permutation(len(plan.rows))))
        length += len(plan.rows)
    return Plan(*map(np.concatenate, zip(*passes, strict=True))).take(slice(samples))


def _one_cycle(done: float) -> float:
    """The share of the rate once `done` of the training is: a linear rise, then half a cosine."""
    return (
        done / WARM_UP if done < WARM_UP else (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
    )
