import numpy as np
import pytest
import spams_reference as reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from histotailor.phantom.cohort import SITES, specimen
from histotailor.phantom.settings import PhantomSettings
from histotailor.phantom.staining import transmitted
from histotailor.slides import Slide
from histotailor.stain import separate
from histotailor.stain.settings import StainSettings
from histotailor.stain.vahadane import REFERENCE, concentrations


def batch(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def degrees(found, truth):
    return np.degrees(np.arccos((np.asarray(found) * truth).sum(-2).clip(-1, 1)))


@given(st.integers(0, 10_000), st.sampled_from([0, 0.01, 0.2]))
def test_concentrations_are_the_exact_non_negative_lasso(seed, sparsity):
    rng = np.random.default_rng(seed)
    stains = np.array([[1, 0], [1, 1], [0, 0.2]]) + rng.random((3, 2)) / 2
    stains /= np.linalg.norm(stains, axis=0)
    pixels = rng.integers(1, 256, (1, 3, 4, 4), dtype=np.uint8)
    settings = StainSettings(sparsity=sparsity, white_percentile=None)
    found = concentrations(torch.from_numpy(pixels), torch.tensor(stains[None]).float(), settings)
    # The penalty is a shift of the target, which leaves plain non-negative least squares.
    shift = sparsity * np.linalg.pinv(stains).T.sum(1)
    expected = [nnls(stains, -np.log(pixel / 255) - shift)[0] for pixel in pixels.reshape(3, -1).T]
    np.testing.assert_allclose(found.reshape(2, -1).T, expected, atol=1e-3)


@pytest.mark.parametrize("number", range(len(SITES)))
def test_the_phantoms_stains_are_recovered_within_5_degrees(phantom, number):
    truth = specimen(number, PhantomSettings(size_um=1024))
    corners = [(x, y) for x in (120, 350, 580) for y in (120, 350, 580)]
    with Slide(phantom / f"slides/synthetic-00{number}.tif") as slide:
        found = separate(batch([slide.read(x, y, 224 * slide.mpp, 224) for x, y in corners]))
    angles = degrees(found.stains, truth.stains)
    assert np.median(angles, 0).max() < 3
    assert angles.max() < 5
    assert degrees(REFERENCE, truth.stains).max() > 5  # so standing still would fail
    amounts = np.stack([truth.concentrations[y : y + 224, x : x + 224] for x, y in corners])
    for stain in (0, 1):
        assert np.corrcoef(found.concentrations[:, stain].flatten(), amounts[..., stain].ravel())[0, 1] > 0.9


def test_the_objective_is_no_worse_than_spams_on_real_tiles(real_data):
    for name, images in reference.real_tiles(real_data, 24).items():
        ratios = []
        for image, stains in zip(images, separate(batch(images)).stains.numpy(), strict=True):
            _, tissue = reference.densities(image)
            ratios.append(
                reference.objective(tissue, stains)
                / reference.objective(tissue, reference.dictionary(tissue))
            )
        assert np.mean(ratios) <= 1, name
        assert max(ratios) < 1.01, name


@pytest.mark.parametrize("level", [0, 128, 240, 255])
def test_a_blank_tile_is_finite(level):
    found = separate(torch.full((1, 3, 64, 64), level, dtype=torch.uint8))
    assert found.concentrations.isfinite().all()
    assert found.stains[0, 0, 0] > found.stains[0, 0, 1]  # haematoxylin absorbs more red
    if level:
        assert found.concentrations.max() == 0


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("present", [0, 1])
@pytest.mark.parametrize("noise", [0, 2])
def test_a_lone_stain_lands_in_its_own_place(site, present, noise):
    rng = np.random.default_rng(0)
    stains = np.array([site.haematoxylin, site.eosin]).T
    stains /= np.linalg.norm(stains, axis=0)
    amounts = np.zeros((96, 96, 2), np.float32)
    amounts[20:, :, present] = rng.uniform(0.1, 1, (76, 96))
    pixels = transmitted(amounts, stains) + rng.normal(0, noise, (96, 96, 3))
    found = separate(batch([pixels.round().clip(0, 255).astype(np.uint8)]))
    assert found.concentrations.isfinite().all()
    assert degrees(found.stains[0], stains)[present] < 3
    assert degrees(found.stains[0, :, :1], found.stains[0, :, 1:].numpy()) > 20
    assert found.concentrations[0, present].mean() > 10 * found.concentrations[0, 1 - present].mean()


def test_a_tiles_result_does_not_depend_on_its_batch_or_on_autocast(phantom):
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        tiles = batch([slide.read(x, 400, 200, 100) for x in (100, 300, 500)])
    with torch.autocast("cpu", torch.bfloat16):
        together = separate(tiles)
    torch.testing.assert_close(separate(tiles[1:2]).stains, together.stains[1:2], atol=1e-3, rtol=0)


def test_it_stays_on_the_tiles_device():
    found = separate(torch.empty(5, 3, 224, 200, dtype=torch.uint8, device="meta"))
    assert (found.stains.shape, found.concentrations.shape) == ((5, 3, 2), (5, 2, 224, 200))
    assert found.stains.is_meta and found.concentrations.is_meta


def test_no_tiles_give_no_results():
    assert separate(torch.empty(0, 3, 8, 8, dtype=torch.uint8)).concentrations.shape == (0, 2, 8, 8)


def test_other_layouts_are_refused():
    with pytest.raises(ValueError, match=r"uint8 \[N, 3, H, W\]"):
        separate(torch.zeros(1, 8, 8, 3, dtype=torch.uint8))
