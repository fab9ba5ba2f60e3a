"""Each foundation model by name, against a small random network of its architecture.

The stand-in lies in the hub's cache as its publisher saves it, and the reference is loaded as they advise.
"""

import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked

from histotailor.models.card import EncoderCard
from histotailor.models.encoder import Encoder
from histotailor.models.foundation import FOUNDATION_MODELS
from histotailor.study.config import Params
from histotailor.study.methods import method_settings

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
LUNIT = (0.7032, 0.5361, 0.6610), (0.2172, 0.2608, 0.2072)
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
SMALL = {"embed_dim": 24, "depth": 1, "num_heads": 2}
UNI = {"init_values": 1e-5, "dynamic_img_size": True}
UNI2 = {"img_size": 224, "patch_size": 14, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
VIRCHOW = {"img_size": 224, "init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": ""}
H0_MINI = {"mlp_ratio": 5.33334, "global_pool": ""}
GIGAPATH = {"img_size": 224, "patch_size": 16}
GIANT = "vit_giant_patch14_reg4_dinov2"
# The repository, its architecture, the arguments in its config.json, those of the caller, and its colours.
TIMM = {
    "uni": ("MahmoodLab/UNI", "vit_large_patch16_224", {}, UNI, IMAGENET),
    "uni2-h": ("MahmoodLab/UNI2-h", "vit_giant_patch14_224", {}, UNI | UNI2 | SWIGLU, IMAGENET),
    "virchow": ("paige-ai/Virchow", "vit_huge_patch14_224", VIRCHOW, SWIGLU, IMAGENET),
    "virchow2": ("paige-ai/Virchow2", "vit_huge_patch14_224", VIRCHOW | {"reg_tokens": 4}, SWIGLU, IMAGENET),
    "h-optimus-0": ("bioptimus/H-optimus-0", GIANT, {}, {"init_values": 1e-5}, BIOPTIMUS),
    "h-optimus-1": ("bioptimus/H-optimus-1", GIANT, {}, {"init_values": 1e-5}, BIOPTIMUS),
    "h0-mini": ("bioptimus/H0-mini", "vit_base_patch14_reg4_dinov2", H0_MINI, SWIGLU, BIOPTIMUS),
    "prov-gigapath": ("prov-gigapath/prov-gigapath", "vit_giant_patch14_dinov2", GIGAPATH, {}, IMAGENET),
    "lunit": ("1aurent/vit_small_patch8_224.lunit_dino", "vit_small_patch8_224", {}, {}, LUNIT),
}
TRANSFORMERS = {
    "phikon": ("owkin/phikon", "vit", {}, IMAGENET),
    "phikon-v2": ("owkin/phikon-v2", "dinov2", {"patch_size": 16}, IMAGENET),
    "midnight": (
        "kaiko-ai/midnight",
        "dinov2",
        {"use_swiglu_ffn": True, "image_size": 518},
        ((0.5,) * 3,) * 2,
    ),
}
# Those whose features join the mean of the patch tokens, with the first of those tokens.
FIRST_PATCH_TOKEN = {"virchow": 1, "virchow2": 5, "midnight": 1}
IMAGES = torch.rand(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def snapshot(cache, repository):
    folder = cache / f"models--{repository.replace('/', '--')}"
    (folder / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("0" * 40)
    return folder / "snapshots" / ("0" * 40)


def scrambled(network):
    """Fresh weights are so small that a wrong activation or a lost LayerScale would hardly show."""
    for weight in network.parameters():
        weight.data.normal_(0, 0.3)
    return network


def timm_tokens(cache, repository, architecture, published, given, colours):
    folder = snapshot(cache, repository)
    shape = {"img_size": 224} | SMALL | published | given
    save_file(
        scrambled(timm.create_model(architecture, num_classes=0, **shape)).state_dict(),
        folder / "model.safetensors",
    )
    about = {"input_size": [3, 224, 224], "fixed_input_size": True, "first_conv": "patch_embed.proj"}
    config = {"architecture": architecture, "num_classes": 0, "model_args": SMALL | published}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": about}))
    network = timm.create_model(f"hf-hub:{repository}", pretrained=True, **given)
    return network.eval().forward_features(normalised(colours))


def transformers_tokens(cache, repository, kind, arguments, colours):
    small = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(kind, **small, **arguments)
    scrambled(transformers.AutoModel.from_config(config)).save_pretrained(snapshot(cache, repository))
    return transformers.AutoModel.from_pretrained(repository)(normalised(colours)).last_hidden_state


def normalised(colours):
    mean, std = torch.tensor(colours)[:, :, None, None]
    return (IMAGES - mean) / std


@pytest.mark.parametrize("name", FOUNDATION_MODELS)
@torch.no_grad()
def test_a_name_gives_the_publishers_features(name, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache := tmp_path / "cache"))
    torch.manual_seed(0)
    tokens = (
        timm_tokens(cache, *TIMM[name]) if name in TIMM else transformers_tokens(cache, *TRANSFORMERS[name])
    )
    expected = tokens[:, 0]
    if name in FIRST_PATCH_TOKEN:
        expected = torch.cat([expected, tokens[:, FIRST_PATCH_TOKEN[name] :].mean(1)], 1)

    method = method_settings(Params(methods={name: {}}), name)
    assert method.protocols == ["linear"] and method.encoder.view(256, 154).size_px == 512
    settings = method.encoder
    if name == "uni2-h":  # its caller gives its size
        assert [settings.arguments[key] for key in SMALL] == [1536, 24, 24]
        settings = settings.model_copy(update={"arguments": settings.arguments | SMALL})
    Encoder(settings).save(tmp_path / "saved")
    cache.rename(tmp_path / "gone")
    torch.testing.assert_close(
        Encoder.load(tmp_path / "saved").eval()(IMAGES), expected, atol=1e-4, rtol=1e-4
    )
    licence = EncoderCard.load(tmp_path / "saved").encoder.licence
    assert ("NC" in licence or "non-commercial" in licence) == (
        name not in ("virchow", "h-optimus-0", "prov-gigapath", "midnight")
    )


def test_a_methods_own_settings_are_laid_over_the_names():
    own = {"encoder": {"whiten": True, "mpp": 1}, "protocols": ["cluster"]}
    method = method_settings(Params(methods={"virchow2": own}), "virchow2")
    assert (method.encoder.name, method.encoder.mpp) == ("hf-hub:paige-ai/Virchow2", 1)
    assert method.encoder.is_whitened and method.protocols == ["cluster"]


@pytest.mark.parametrize(
    ("values", "network"),
    [
        ({"methods": {"uni": {"encoder": {"name": "resnet50"}}}}, "resnet50"),
        ({"methods": {"uni": {}}, "encoder": {"name": "resnet50", "checkpoint": "w/UNI.bin"}}, "resnet50"),
        ({"methods": {"uni": {}}, "encoder": {"checkpoint": "university/w.bin"}}, "hf-hub:MahmoodLab/UNI"),
    ],
)
def test_a_model_that_the_user_has_set_up_stays_as_it_is(values, network):
    assert Params(**values).encoder_of("uni").name == network


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("virchow-2", "virchow2"),
        ("uni2", "uni2-h"),
        ("gigapath", "prov-gigapath"),
        ("h_optimus_0", "h-optimus-0"),
    ],
)
def test_a_misspelt_name_is_not_taken_for_a_random_network(typed, meant):
    with pytest.raises(ValueError, match=f"Did you mean .*{meant}"):
        Params(methods={typed: {}})
