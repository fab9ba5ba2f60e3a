from unittest.mock import Mock

import pytest
import timm
import torch
from helpers import CONTEXT, TINY, tiny_transformer
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import save_file

from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.pretext.autoencoder import Autoencoder
from histotailor.pretext.grid import Grid
from histotailor.pretext.siamese import BYOL
from histotailor.pretext.stain import Stain
from histotailor.problems import InputError
from histotailor.stain.vahadane import REFERENCE
from histotailor.training.task import Batch

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return tiny_transformer(folder), {"library": "transformers", "checkpoint": str(folder), "size_px": 28}


def test_a_transformer_is_normalised_as_published_and_pooled_as_declared(transformer):
    reference, settings = transformer
    images = torch.rand(2, 3, 28, 28)
    mean, std = torch.tensor([[0.7, 0.6, 0.7], [0.2, 0.3, 0.2]])[..., None, None]
    tokens = reference((images - mean) / std).last_hidden_state
    encoder = Encoder(EncoderSettings(**settings, pooling="class+mean")).eval()
    torch.testing.assert_close(encoder(images), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    assert encoder.features == 32


def test_a_tile_at_the_encoders_scale_is_the_mean_of_its_parts():
    settings = TINY.model_copy(update={"size_px": 32, "mpp": 0.5})
    assert (settings.view(40, 16).size_px, settings.view(None, 16).size_px) == (80, 32)
    encoder, images = Encoder(settings).eval(), torch.rand(2, 3, 80, 80)
    parts = [encoder(images[..., y : y + 32, x : x + 32]) for y in (0, 24, 48) for x in (0, 24, 48)]
    torch.testing.assert_close(encoder(images), torch.stack(parts).mean(0))


def test_a_timm_checkpoint_loads_with_its_layers_named(tmp_path):
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    reference = timm.create_model("vit_tiny_patch16_224", num_classes=0, **VIT, **layers).eval()
    save_file(reference.state_dict(), tmp_path / "own.safetensors")
    settings = EncoderSettings(
        name="vit_tiny_patch16_224",
        checkpoint=str(tmp_path / "own.safetensors"),
        arguments=VIT | {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"},
        mean=(0, 0, 0),
        std=(1, 1, 1),
    )
    Encoder(settings).save(tmp_path / "saved")
    (tmp_path / "own.safetensors").unlink()
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(Encoder.load(tmp_path / "saved").eval()(images), reference(images))


@pytest.mark.parametrize("kind", [Grid, Stain, Autoencoder, BYOL])
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_transformer_can_start_a_pretext_task(transformer, tmp_path, kind, library):
    settings = (
        transformer[1] if library == "transformers" else {"name": "vit_tiny_patch16_224", "arguments": VIT}
    )
    task = kind(CONTEXT._replace(encoder=EncoderSettings(**settings)))
    images = torch.randint(256, (4, task.stacked, 3, 32, 32), dtype=torch.uint8)
    task(Batch(images, REFERENCE.expand(4, task.stacked, 3, 2), torch.arange(4)))["loss"].backward()
    first = next(module for module in task.encoder.modules() if isinstance(module, torch.nn.Conv2d))
    assert first.weight.grad.abs().sum() > 0
    task.encoder.save(tmp_path)
    tiles = images[:, 0] / 255
    expected = task.encoder.eval()(tiles.repeat(1, task.stacked, 1, 1))
    torch.testing.assert_close(Encoder.load(tmp_path).eval()(tiles), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("library", "name"), [("timm", "hf-hub:lab/model"), ("transformers", "lab/model")])
def test_a_gated_model_says_what_to_do(monkeypatch, library, name):
    def refuse(*_, **__):
        raise GatedRepoError("401", response=Mock())

    monkeypatch.setattr("timm.models._hub.hf_hub_download", refuse)
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", refuse)
    with pytest.raises(
        InputError, match=r"gated model. Ask for access at https://huggingface.co/lab/model, "
    ):
        Encoder(EncoderSettings(name=name, library=library, pretrained=True))


def test_a_convolutional_network_has_no_class_token():
    with pytest.raises(InputError, match="has no class token"):
        Encoder(TINY.model_copy(update={"pooling": "class"}))
