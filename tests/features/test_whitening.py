import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis
from sklearn.decomposition import PCA

from histotailor.features.perturbations import perturbed
from histotailor.features.whitening import FLOOR, STRETCH, Whitening
from histotailor.protocols.linear import logistic_regression


@pytest.mark.parametrize(("tiles", "width"), [(200, 5), (6, 40)])
def test_whitened_distances_are_mahalanobis_distances_among_a_tiles_variants(tiles, width, tmp_path):
    rng = np.random.default_rng(0)
    variants = rng.normal(size=(tiles, 1, width)) * np.arange(1, width + 1)
    variants = variants + rng.normal(size=(tiles, 4, width)) @ rng.normal(size=(width, width))
    means = variants.mean(1)
    within = np.mean([np.cov(tile.T / means.std(0)[:, None]) for tile in variants], 0)
    inverse = np.linalg.inv(within + FLOOR * np.trace(within) / width * np.eye(width))
    expected = [mahalanobis(means[0] / means.std(0), other / means.std(0), inverse) for other in means[1:]]
    Whitening.learn(variants.astype(np.float32)).save(tmp_path / "file")
    whitened = Whitening.load(tmp_path / "file").apply(means)
    ratios = np.linalg.norm(whitened[1:] - whitened[0], axis=1) / expected
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-3)
    assert whitened.var(0).mean() == pytest.approx(1, rel=1e-3)


def test_whitening_stops_a_classifier_leaning_on_what_variants_change():
    """Colour tells the classes apart in training, and is the other way round in the test."""
    rng = np.random.default_rng(0)
    targets = np.arange(200) % 2
    features = np.c_[targets + rng.normal(scale=0.25, size=200), targets + rng.normal(scale=0.05, size=200)]
    variants = features[:, None] + np.array([[0, -1], [0, 1]])

    def accuracy(whitening):
        head = logistic_regression(whitening.apply(features), targets, 2, 0.01)
        head = head._replace(weight=whitening.folded(head.weight))
        return (head.probabilities(features * [1, -1] + [0, 1]).argmax(1) == targets).mean()

    assert accuracy(Whitening.standardising(features)) < 0.6 < 0.9 < accuracy(Whitening.learn(variants))


def test_principal_components_are_stretched_by_a_power_of_their_variance_and_fold_into_a_head():
    rng = np.random.default_rng(0)
    tiles = (rng.normal(size=(300, 9)) @ rng.normal(size=(9, 9))).astype(np.float32)
    variants = tiles[:, None] + rng.normal(size=(300, 4, 9)).astype(np.float32)
    before, after = Whitening.learn(variants), Whitening.learn(variants, tiles)
    variances, found = (PCA().fit(each.apply(tiles)).explained_variance_ for each in (before, after))
    expected = variances * (1 + variances / np.median(variances)) ** (2 * STRETCH)
    np.testing.assert_allclose(found, expected / expected.mean(), rtol=0.01)
    weight = rng.normal(size=(2, 9))
    np.testing.assert_allclose(tiles @ after.folded(weight).T, after.apply(tiles) @ weight.T, atol=1e-4)
    assert np.isfinite(Whitening.learn(variants[:1], tiles[:1]).apply(tiles)).all()


def test_variants_that_do_not_differ_leave_the_features_standardised():
    features = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32) * [1, 5, 0]
    whitened = Whitening.learn(np.stack([features] * 2, 1)).apply(features)
    assert np.isfinite(whitened).all() and whitened[:, 0].std() == pytest.approx(
        whitened[:, 1].std(), rel=1e-4
    )


def test_a_perturbation_depends_on_its_generator_and_not_on_the_batch():
    images = torch.rand(4, 3, 20, 20)
    together = perturbed(images, [np.random.default_rng(seed) for seed in range(4)])
    torch.testing.assert_close(together[2:3], perturbed(images[2:3], [np.random.default_rng(2)]))
    assert (together - images).abs().mean(
        (1, 2, 3)
    ).min() > 0.1 and 0 <= together.min() <= together.max() <= 1
    assert perturbed(images.to("meta"), [np.random.default_rng(0)] * 4).shape == images.shape
