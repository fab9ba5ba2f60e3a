import pytest
import torch
from helpers import TINY

from histotailor.inference.grad_cam import grad_cam
from histotailor.models.classifier import Classifier
from histotailor.models.encoder import Encoder
from histotailor.models.variants import VARIANTS


def test_the_variants_that_saved_models_rely_on():
    image = torch.full((1, 3, 2, 2), 0.25)
    image[..., 0, 1] = 1
    plain, pale, grey, dark = (vary(image)[0, 0].flatten().tolist() for vary in VARIANTS)
    assert plain == [0.25, 1, 0.25, 0.25]
    assert pale == pytest.approx([1, *[0.25**0.6] * 3])
    assert grey == pytest.approx([0.45 - 0.225 * 0.1875 / 0.385] * 3 + [0.45 + 0.225 * 0.5625 / 0.385])
    assert dark == pytest.approx([0.25**1.4, 0.25**1.4, 1, 0.25**1.4])


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_features_are_the_mean_over_variants_of_the_pooled_map(device):
    encoder = Encoder(TINY.model_copy(update={"variants": 4, "pooling": "mean+spread"})).eval().to(device)
    images = torch.rand(3, 3, 64, 64, device=device)
    maps = torch.stack([encoder.pyramid(vary(images))[-1].flatten(2) for vary in VARIANTS])
    torch.testing.assert_close(
        encoder(images), torch.cat([maps.mean(3), maps.std(3, correction=0)], 2).mean(0)
    )


def test_grad_cam_lies_as_the_tile_does_whatever_the_variants():
    torch.manual_seed(0)
    classifier, tile = Classifier(Encoder(TINY), 3).eval(), torch.randint(256, (3, 96, 96), dtype=torch.uint8)
    alone = grad_cam(classifier, tile, 0)
    classifier.encoder.settings = classifier.encoder.settings.model_copy(update={"variants": 4})
    assert alone.std() > 0
    torch.testing.assert_close(4 * grad_cam(classifier, tile, 0), alone)
