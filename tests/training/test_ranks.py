"""Two ranks over gloo, beside one process."""

import subprocess

import numpy as np
import pytest
import torch
from helpers import RANKS_ENVIRONMENT, REPOSITORY, TORCHRUN, make_study, region_tiles, run
from training.ranks_worker import train

from histotailor.tiles import shard


@pytest.fixture(scope="module")
def folder(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    tiles = region_tiles([phantom / "slides/synthetic-000.tif"], folder)
    (folder / "stains").mkdir()
    shard.write_stains(folder / "stains/synthetic-000.arrow", tiles.stains())
    subprocess.run(
        [*TORCHRUN, REPOSITORY / "tests/training/ranks_worker.py", folder], env=RANKS_ENVIRONMENT, check=True
    )
    return folder


def both(folder, norm):
    return [torch.load(folder / f"{norm}-{rank}.pt") for rank in (0, 1)]


def test_the_ranks_end_with_equal_weights_and_see_each_sample_once_an_epoch(folder):
    first, second = both(folder, "batchnorm")
    torch.testing.assert_close(first["state"], second["state"], atol=0, rtol=0)
    assert first["history"] == second["history"]
    for epoch in np.reshape([first["seen"], second["seen"]], (2, 2, 16)).swapaxes(0, 1):
        assert sorted(epoch.ravel()) == [row for row in range(40) if row % 5]


def test_the_averaged_gradient_is_that_of_one_process(folder):
    """With a normalisation that does not mix samples, since torch shares batch statistics on GPUs only."""
    (first, _), (_, alone) = both(folder, "groupnorm1"), train(folder, "groupnorm1")
    assert max(gradient.abs().max() for gradient in alone["gradient"]) > 0.01
    torch.testing.assert_close(first["gradient"], alone["gradient"], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(first["state"], alone["state"], atol=1e-4, rtol=1e-3)
    assert first["history"][-1] == pytest.approx(alone["history"][-1], abs=1e-3)


def test_the_stage_runs_under_torchrun_and_writes_once(phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(make_study(tmp_path, f"cohort.slides={phantom}/slides"))
    run("scan", "tile", "stain")
    command = [*TORCHRUN, "-m", "histotailor", "stage", "pretrain", "grid"]
    assert subprocess.check_output(command, env=RANKS_ENVIRONMENT, text=True).count("epoch 1") == 1
    assert (tmp_path / "data/pretrain/grid/model.safetensors").exists()
    assert len(list(tmp_path.glob(".store/pretrain/*"))) == 1
