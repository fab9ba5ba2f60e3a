import pytest
import torch
from helpers import TINY, tiny_transformer

from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.problems import InputError

POOLED = {"pooling": "class+mean+spread", "mean": (0, 0, 0), "std": (1, 1, 1), "size_px": 28}
TIMMS = {"name": "test_vit", "arguments": {"img_size": 28, "patch_size": 7, "depth": 3, "reg_tokens": 2}}


def summary(tokens, prefix):
    return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(1), tokens[:, prefix:].std(1, correction=0)], 1)


def test_layers_of_transformers_are_joined_and_later_ones_are_dropped(tmp_path):
    model, images = tiny_transformer(tmp_path / "vit", layers=4), torch.rand(2, 3, 28, 28)
    tokens, expected = model.embeddings(images), []
    for block in model.encoder.layer:
        expected.append(summary(model.layernorm(tokens := block(tokens)), 1))
    settings = EncoderSettings(
        library="transformers", checkpoint=str(tmp_path / "vit"), layers=[1, 3], **POOLED
    )
    Encoder(settings).save(tmp_path / "saved")
    encoder = Encoder.load(tmp_path / "saved").eval()
    torch.testing.assert_close(encoder(images), torch.cat([expected[0], expected[2]], 1))
    assert (encoder.features, len(encoder.network.model.encoder.layer)) == (96, 3)


def test_layers_of_timm_are_joined():
    encoder, images = (
        Encoder(EncoderSettings(layers=[2, 3], **TIMMS, **POOLED)).eval(),
        torch.rand(2, 3, 28, 28),
    )
    network, outputs = encoder.network, []
    for block in network.blocks:
        block.register_forward_hook(lambda _, __, output: outputs.append(output))
    network(images)
    expected = torch.cat([summary(network.norm(output), 3) for output in outputs[1:]], 1)
    torch.testing.assert_close(encoder(images), expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_tokens_parts_average_to_the_features(device):
    encoder = Encoder(EncoderSettings(layers=[1, 3], **TIMMS, **POOLED)).eval().to(device)
    tokens = encoder.tokens(images := torch.rand(2, 3, 28, 28, device=device))
    assert tokens.shape == (2, 16, encoder.features)
    torch.testing.assert_close(tokens.mean(1), encoder(images))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TIMMS | POOLED | {"layers": [4]}, "has only 3 layers"),
        (TINY.model_dump() | {"layers": [1], "pooling": "mean"}, "is no plain vision transformer"),
        (TIMMS | {"layers": [1]}, "give a pooling too"),
        (TIMMS | POOLED | {"layers": [2, 1]}, "from first to last"),
    ],
)
def test_layers_that_a_network_lacks_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Encoder(EncoderSettings.parse(values, "params.yaml"))
