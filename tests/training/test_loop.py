import signal

import pytest
import torch
from helpers import CONTEXT, region_tiles
from torch import nn

from histotailor.pretext.grid import Grid
from histotailor.problems import InputError
from histotailor.training import loop
from histotailor.training.device import Device
from histotailor.training.settings import Recipe

CPU = Device.choose("cpu")


@pytest.fixture(scope="module")
def tiles(phantom, tmp_path_factory):
    return region_tiles(sorted(phantom.glob("slides/*"))[:2], tmp_path_factory.mktemp("tiles"))


class Counted(Grid):
    steps, stop_at = 0, None

    def forward(self, batch):
        self.steps += self.training
        if self.steps == self.stop_at:
            raise KeyboardInterrupt
        return super().forward(batch)


@pytest.mark.parametrize("schedule", ["one_cycle", "plateau"])
@pytest.mark.parametrize("stop_at", [3, 5, 10])
def test_a_resumed_run_ends_as_an_unbroken_one(tiles, tmp_path, monkeypatch, schedule, stop_at):
    monkeypatch.setattr("histotailor.training.checkpoint.SECONDS", 0)
    recipe = Recipe(batch=8, samples=32, epochs=3, patience=5, schedule=schedule)

    def run(checkpoint, stop_at=None):
        CPU.seed(0)
        task = Counted(CONTEXT, augment={"brightness": 0.3})
        task.stop_at = stop_at
        return task, loop.fit(task, tiles, tiles, recipe, 0, CPU, checkpoint)

    unbroken, history = run(None)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "checkpoint", stop_at)
    resumed, resumed_history = run(tmp_path / "checkpoint")
    assert resumed.steps == 12 - (stop_at - 1)
    assert resumed_history == history
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


class Drifting(Grid):
    """Adam moves `position` up by the rate at each step, and validation is best at 0.3."""

    def __init__(self):
        super().__init__(CONTEXT)
        self.position = nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return {"loss": -self.position if self.training else (self.position - 0.3).abs()}


def test_early_stopping_keeps_the_best_weights(tiles):
    task = Drifting()
    recipe = Recipe(rate=0.1, weight_decay=0, schedule="plateau", samples=2, batch=2, epochs=50, patience=2)
    assert len(loop.fit(task, tiles, tiles, recipe, 0, CPU)) == 5
    assert task.position.item() == pytest.approx(0.3, abs=1e-4)


def test_a_loss_that_is_not_finite_stops_the_run(tiles):
    task = Drifting()
    task.position.data.fill_(torch.nan)
    with pytest.raises(InputError, match="not finite"):
        loop.fit(task, tiles, None, Recipe(samples=2, batch=2), 0, CPU)


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="finds no GPU"):
        Device.choose("cuda:99")


class Evicted(Counted):
    def stepped(self, done):
        if self.steps == 6:
            signal.raise_signal(signal.SIGTERM)


class EvictedWhileValidating(Counted):
    def forward(self, batch):
        if not self.training:
            signal.raise_signal(signal.SIGTERM)
        return super().forward(batch)


@pytest.mark.parametrize(("kind", "steps_left"), [(Evicted, 6), (EvictedWhileValidating, 7)])
def test_a_request_to_stop_saves_the_step_in_hand(tiles, tmp_path, kind, steps_left):
    recipe, before = Recipe(batch=8, samples=32, epochs=3), signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        loop.fit(kind(CONTEXT), tiles, tiles, recipe, 0, CPU, tmp_path / "checkpoint")
    assert signal.getsignal(signal.SIGTERM) == before
    loop.fit(task := Counted(CONTEXT), tiles, None, recipe, 0, CPU, tmp_path / "checkpoint")
    assert task.steps == steps_left
