"""Weights from elsewhere load whole or are refused, on small stand-ins for the foundation models."""

import json

import pytest
import timm
import torch
from helpers import TINY, make_study, run, tiny_transformer
from safetensors.torch import load_file, save_file

from histotailor.models.card import EncoderCard
from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.problems import InputError
from histotailor.study.config import Local, Params
from histotailor.study.starting_weights import checkpoint_contents
from histotailor.study.study import Study

NAME = "vit_tiny_patch16_224"
VIT = {"patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
UNSCALED = {"mean": (0, 0, 0), "std": (1, 1, 1)}
COMMIT = "0123456789abcdef0123456789abcdef01234567"
IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def transformer(**arguments):
    return timm.create_model(NAME, num_classes=0, img_size=32, **VIT, **arguments).eval()


def saved(state, folder):
    save_file(state, folder / "own.safetensors")
    return str(folder / "own.safetensors")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The model lab/model in the hub's cache, which states its size only in pretrained_cfg."""
    cache, network = tmp_path / "cache", transformer()
    (snapshot := cache / "models--lab--model/snapshots" / COMMIT).mkdir(parents=True)
    (cache / "models--lab--model/refs").mkdir()
    (cache / "models--lab--model/refs/main").write_text(COMMIT)
    about = UNSCALED | {"input_size": [3, 32, 32], "fixed_input_size": True, "first_conv": "patch_embed.proj"}
    config = {"architecture": NAME, "num_classes": 0, "model_args": VIT, "pretrained_cfg": about}
    (snapshot / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), snapshot / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    return network, snapshot


@pytest.mark.parametrize("prefix", ["backbone.", "module.encoder_q."])
def test_keys_under_a_prefix_are_refused_by_name_before_anything_trains(
    tmp_path, monkeypatch, phantom, prefix
):
    state = Encoder(TINY).network.state_dict()
    file = saved({prefix + key: value for key, value in state.items()}, tmp_path)
    monkeypatch.chdir(make_study(tmp_path, f"cohort.slides={phantom}/slides", f"encoder.checkpoint={file}"))
    with pytest.raises(
        InputError, match=rf"own.safetensors: does not fit.*start with '{prefix.removeprefix('module.')}'"
    ):
        run("scan")


def test_weights_with_no_place_and_a_missing_layer_are_refused(tmp_path):
    settings = {"name": NAME, "arguments": VIT | {"img_size": 32}} | UNSCALED
    with pytest.raises(InputError, match=r"the network has no blocks\.0\.ls1\.gamma.*init_values"):
        Encoder(
            EncoderSettings(**settings, checkpoint=saved(transformer(init_values=1).state_dict(), tmp_path))
        )
    state = {key: value for key, value in transformer().state_dict().items() if key != "norm.bias"}
    with pytest.raises(InputError, match=r"it lacks norm\.bias"):
        Encoder(EncoderSettings(**settings, checkpoint=saved(state, tmp_path)))


def test_a_classifiers_head_is_dropped_and_the_rest_loads_for_stacked_images_too(tmp_path):
    reference = timm.create_model(TINY.name, num_classes=7, **TINY.arguments).eval()
    settings = TINY.model_copy(update=UNSCALED | {"checkpoint": saved(reference.state_dict(), tmp_path)})
    expected = reference.forward_head(reference.forward_features(IMAGES), pre_logits=True)
    for stacked in (1, 2):
        torch.testing.assert_close(
            Encoder(settings, stacked).eval()(IMAGES.repeat(1, stacked, 1, 1)), expected
        )


def test_a_checkpoints_normalisation_is_not_guessed_from_other_weights(tmp_path):
    settings = {
        "arguments": VIT | {"img_size": 32},
        "checkpoint": saved(transformer().state_dict(), tmp_path),
    }
    with pytest.raises(InputError, match="does not say how to normalise"):
        Encoder(EncoderSettings(name=NAME, **settings))
    assert Encoder(EncoderSettings(name=f"{NAME}.augreg_in21k", **settings)).settings.mean == (0.5,) * 3


@pytest.mark.parametrize("source", ["hub", "hub and checkpoint", "folder"])
def test_a_published_model_is_saved_whole_with_its_size_and_revision(hub, tmp_path, source):
    reference, snapshot = hub
    settings = {
        "name": f"local-dir:{snapshot}" if source == "folder" else "hf-hub:lab/model",
        "pretrained": True,
    }
    if source == "hub and checkpoint":
        settings["checkpoint"] = saved((reference := transformer()).state_dict(), tmp_path)
    Encoder(EncoderSettings(**settings)).save(tmp_path / "saved")
    snapshot.rename(tmp_path / "gone")
    torch.testing.assert_close(Encoder.load(tmp_path / "saved").eval()(IMAGES), reference(IMAGES))
    card = EncoderCard.load(tmp_path / "saved").encoder
    assert (card.name, card.revision) == (NAME, COMMIT if source == "hub" else None)


def test_a_model_that_gives_tokens_needs_a_pooling():
    settings = EncoderSettings(name=NAME, arguments=VIT | {"img_size": 32, "global_pool": ""})
    with pytest.raises(InputError, match="gives tokens"):
        Encoder(settings)
    assert Encoder(settings.model_copy(update={"pooling": "class+mean"}))(IMAGES).shape == (2, 32)


@pytest.mark.parametrize("activation", ["SiLU", "torch.nn.SiLU"])
def test_layers_go_by_their_publishers_names_and_timm_loads_our_copy(tmp_path, activation):
    shape = {"mlp_ratio": 5.375, "reg_tokens": 4}
    reference = transformer(mlp_layer=timm.layers.SwiGLUPacked, act_layer=torch.nn.SiLU, **shape)
    arguments = VIT | shape | {"img_size": 32, "mlp_layer": "SwiGLUPacked", "act_layer": activation}
    encoder = Encoder(
        EncoderSettings(
            name=NAME, arguments=arguments, checkpoint=saved(reference.state_dict(), tmp_path), **UNSCALED
        )
    )
    encoder.save(tmp_path / "saved")
    for network in (encoder, timm.create_model(f"local-dir:{tmp_path}/saved", pretrained=True)):
        torch.testing.assert_close(network.eval()(IMAGES), reference(IMAGES))


def test_a_transformer_may_not_drop_its_registers(tmp_path):
    tiny_transformer(tmp_path)
    state = load_file(tmp_path / "model.safetensors") | {"embeddings.register_tokens": torch.ones(1, 4, 16)}
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"no place for the weights embeddings\.register_tokens"):
        Encoder(EncoderSettings(library="transformers", checkpoint=str(tmp_path)))


def test_one_changed_weight_changes_a_checkpoints_hash(tmp_path):
    study, weights, hashes = (
        Study(Params(methods={"own": {}}), Local(), tmp_path),
        torch.zeros(4_000_000),
        set(),
    )
    for position in (100_000, 100_001):
        weights[position] = 1
        hashes.update(checkpoint_contents(study, EncoderSettings(checkpoint=saved({"w": weights}, tmp_path))))
    assert len(hashes) == 2
