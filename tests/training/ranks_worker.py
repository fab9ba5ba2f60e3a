"""Started by test_ranks.py, alone and under torchrun: ranks_worker.py FOLDER"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from helpers import CONTEXT, TINY

from histotailor.pretext.grid import Grid
from histotailor.tiles.tiles import Tiles
from histotailor.training.device import Device
from histotailor.training.loop import fit
from histotailor.training.settings import Recipe


class Watched(Grid):
    """Each tile carries its number in place of a stain."""

    def forward(self, batch):
        if self.training:
            self.seen += batch.stains[:, 0, 0, 0].int().tolist()
        return super().forward(batch)

    def stepped(self, done):
        self.gradient = self.gradient or [weight.grad.clone() for weight in self.parameters()]


def train(folder, norm):
    device = replace(Device.choose("cpu"), precision=torch.float32)
    tiles = Tiles.open(sorted(folder.glob("*.arrow")), folder / "stains")
    tiles = tiles.with_rows(tiles.index[:40].assign(stained=1, h_red=range(40)))
    device.seed(0)
    encoder = TINY.model_copy(update={"arguments": TINY.arguments | {"norm_layer": norm}})
    task = Watched(CONTEXT._replace(encoder=encoder), mirror=False, dropout=0)
    task.seen, task.gradient = [], None
    history = fit(task, tiles, tiles, Recipe(optimizer="sgd", rate=0.01, batch=8, epochs=2), 0, device)
    return device.ranks, {
        "state": task.state_dict(),
        "seen": task.seen,
        "gradient": task.gradient,
        "history": history,
    }


if __name__ == "__main__":
    for norm in ("batchnorm", "groupnorm1"):
        ranks, outcome = train(Path(sys.argv[1]), norm)
        torch.save(outcome, Path(sys.argv[1]) / f"{norm}-{ranks.rank}.pt")
