"""Each device path beside the CPU's result: `make test-gpu`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CONTEXT, TINY, region_tiles

from histotailor.features.embedding import embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import FeatureStore
from histotailor.models.encoder import Encoder
from histotailor.pretext.grid import Grid
from histotailor.stain import separate
from histotailor.tiles.view import View
from histotailor.training.augment import augment
from histotailor.training.device import Device
from histotailor.training.hardware import Hardware
from histotailor.training.loop import fit
from histotailor.training.settings import Augmentation, Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ("cpu", "cuda")


@pytest.fixture(scope="module")
def tiles(phantom, tmp_path_factory):
    return region_tiles(sorted(phantom.glob("slides/*"))[:2], tmp_path_factory.mktemp("tiles"))


def test_stains(tiles):
    images = torch.from_numpy(tiles.load(range(32)))
    for ours, theirs in zip(*(separate(images.to(name)) for name in DEVICES), strict=True):
        assert (ours - theirs.cpu()).abs().mean() < 2e-3


def test_a_warp(tiles):
    images, stains = torch.from_numpy(tiles.load(range(8))), torch.from_numpy(tiles.stains()[:8])
    found = [
        augment(images.to(name), stains.to(name), Augmentation(rotation=(30, 30)), CONTEXT.stain).cpu()
        for name in DEVICES
    ]
    torch.testing.assert_close(*found, atol=1e-2, rtol=0)


@pytest.mark.parametrize("mixed", [False, True])
def test_frozen_features(tiles, mixed, tmp_path):
    encoder = Encoder(
        TINY.model_copy(update={"variants": 4, "pooling": "mean+spread", "mixed_precision": mixed})
    )
    encoder.save(tmp_path)

    def features(name):
        frozen = FrozenEncoder(
            encoder.settings, tmp_path / "model.safetensors", View("he", 32), Hardware(name)
        )
        store, places = FeatureStore(tmp_path / name), PlacesToEmbed.in_shards(tiles)
        embed(frozen.extractors(), [places], store, frozen.hardware)
        return frozen.read(store, places)

    ours, theirs = map(features, DEVICES)
    assert np.abs(ours - theirs).mean() < (0.05 if mixed else 0.005) * np.abs(ours).mean()


@pytest.mark.parametrize("mixed", [False, True])
def test_training(tiles, mixed):
    def losses(name):
        device = Device.choose(name) if mixed else replace(Device.choose(name), precision=torch.float32)
        torch.manual_seed(0)
        task = Grid(CONTEXT, mirror=False, dropout=0)  # the two devices draw different random numbers
        return [epoch["loss"] for epoch in fit(task, tiles, None, Recipe(epochs=3, samples=64), 0, device)]

    np.testing.assert_allclose(*map(losses, DEVICES), rtol=0.05 if mixed else 0.01)
