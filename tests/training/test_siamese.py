"""BYOL and SimSiam beside their papers' formulas, written out a sample at a time."""

import math

import pytest
import torch
from helpers import CONTEXT, region_tiles

from histotailor.pretext.siamese import BYOL, SimSiam
from histotailor.stain.vahadane import REFERENCE
from histotailor.training.device import Device
from histotailor.training.loop import fit
from histotailor.training.settings import Recipe
from histotailor.training.task import Batch

SMALL = {"projection": 32, "hidden": 32}


def unit(vector):
    return vector / vector.square().sum().sqrt()


def simsiam_loss(task, first, second):
    def distance(p, z):
        return sum(-(unit(a) * unit(b.detach())).sum() for a, b in zip(p, z, strict=True)) / len(p)

    z1, z2 = task.online(first), task.online(second)
    return distance(task.predictor(z1), z2) / 2 + distance(task.predictor(z2), z1) / 2


def byol_loss(task, first, second):
    total = 0
    for online, target in ((first, second), (second, first)):
        pairs = zip(task.predictor(task.online(online)), task.average(target).detach(), strict=True)
        total += sum((unit(q) - unit(z)).square().sum() for q, z in pairs) / len(first)
    return total


@pytest.mark.parametrize(("kind", "reference"), [(SimSiam, simsiam_loss), (BYOL, byol_loss)])
def test_the_loss_and_its_gradient_match_the_paper(kind, reference, monkeypatch):
    torch.manual_seed(0)
    task = kind(CONTEXT, **SMALL).double()
    for weight in task.online.parameters():  # away from the moving average
        weight.data += 0.05 * torch.randn_like(weight)
    crops = list(torch.rand(2, 8, 3, 32, 32, dtype=torch.double))
    monkeypatch.setattr("histotailor.pretext.siamese.two_crops", lambda task, batch: crops)
    found, expected = task(Batch(None, REFERENCE, None))["loss"], reference(task, *crops)
    assert found.item() == pytest.approx(expected.item(), abs=1e-5)
    weights = [weight for weight in task.parameters() if weight.requires_grad]
    gradients = [torch.autograd.grad(loss, weights) for loss in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_byols_average_follows_on_a_cosine():
    task = BYOL(CONTEXT, **SMALL, momentum=0.9)
    online, average = next(task.online.parameters()), next(task.average.parameters())
    online.data += 1
    task.stepped(0.25)
    share = 0.1 * (math.cos(math.pi / 4) + 1) / 2
    torch.testing.assert_close(online - average, torch.full_like(online, 1 - share))


class Unguarded(BYOL):
    """With no predictor and no stop to the gradient, collapse is the easiest answer."""

    def __init__(self, context, **options):
        super().__init__(context, **options)
        self.predictor = torch.nn.Identity()

    def target(self, crop, projection):
        return projection


@pytest.mark.parametrize(("kind", "collapses"), [(Unguarded, True), (BYOL, False), (SimSiam, False)])
def test_collapse_is_detected(phantom, tmp_path, kind, collapses):
    tiles, device = region_tiles([phantom / "slides/synthetic-000.tif"], tmp_path), Device.choose("cpu")
    device.seed(0)
    task = kind(CONTEXT, **SMALL)
    history = fit(task, tiles, None, Recipe(rate=0.02, batch=16, samples=160, epochs=4), 0, device)
    assert ("has collapsed" in (task.warning(history[-1]) or "")) == collapses
