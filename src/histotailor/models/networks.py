"""The networks inside encoders: ours, timm's and transformers', behind timm's interface."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from inspect import signature
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from histotailor.models.pooling import pooled
from histotailor.models.settings import COLOUR, IMAGENET, STRIDED, EncoderSettings
from histotailor.problems import InputError, refusal, some_of

UNIT = {"mean": (0.0,) * 3, "std": (1.0,) * 3}
# Weights that a saved model may have beside its encoder.
SPARE = "classifier|pooler|head|decoder|mask_token|projection|position_ids"
LAST_NORMS = ("layernorm", "post_layernorm", "norm")  # its name in each family of transformers


def build(settings: EncoderSettings, channels: int) -> tuple[Any, EncoderSettings]:
    """The network, and settings that rebuild its architecture with no download and no file."""
    portable: dict[str, Any] = {"pretrained": False, "checkpoint": None}
    network: Any
    try:
        if settings.name in (COLOUR, STRIDED):
            if settings.pretrained or settings.checkpoint or settings.pooling:
                raise ValueError("it takes no pretrained, checkpoint or pooling")
            network = (
                ColourStatistics() if settings.name == COLOUR else Strided(channels, **settings.arguments)
            )
        elif settings.library == "timm":
            from histotailor.models import timm_networks  # slow to import, and the others have no use for it

            network, portable["name"], portable["arguments"] = timm_networks.build(settings, channels)
        else:
            network = Transformers(settings, channels)
            portable["arguments"] = settings.arguments | {"config": network.config()}
    except InputError:
        raise
    except Exception as error:  # the libraries and the hub's client raise many kinds
        raise refusal(f"encoder '{settings.name}'", *_explained(settings, error)) from None
    portable |= {name: getattr(settings, name) or network.pretrained_cfg[name] for name in ("mean", "std")}
    if settings.pretrained or settings.checkpoint:
        stated = None if settings.checkpoint else _licence(network.pretrained_cfg, settings.name)
        portable["licence"] = settings.licence or stated or "unknown: see where its weights came from"
    if settings.pretrained and not settings.weights_path:
        portable["revision"] = _revision(network.pretrained_cfg, settings)
    return network, EncoderSettings.model_validate(settings.model_dump() | portable)


def _licence(published: dict[str, Any], name: str) -> str | None:
    from huggingface_hub import ModelCard

    with suppress(Exception):  # a model need not have a card
        return (
            published.get("license")
            or ModelCard.load((published.get("hf_hub_id") or name).partition("@")[0]).data.license
        )
    return None


def _revision(published: dict[str, Any], settings: EncoderSettings) -> str | None:
    """The commit of the weights that were just fetched, which names their folder in the hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = (published.get("hf_hub_id") or settings.name).partition("@")
    for name in (published.get("hf_hub_filename"), "model.safetensors", "pytorch_model.bin", "config.json"):
        with suppress(ValueError):  # of a name that is no repository's
            if name and isinstance(
                file := try_to_load_from_cache(repository, name, revision=revision or settings.revision), str
            ):
                return Path(file).parent.name
    return settings.revision


def published_config(network: Any, settings: EncoderSettings) -> dict[str, Any] | None:
    if settings.library != "timm" or settings.name in (COLOUR, STRIDED):
        return None
    from histotailor.models import timm_networks

    return timm_networks.published_config(network, settings)


def _explained(settings: EncoderSettings, error: BaseException) -> tuple[str, str]:
    causes: list[str] = []
    cause: BaseException | None = error
    while cause:
        causes.append(type(cause).__name__)
        cause = cause.__cause__ or cause.__context__
    if "GatedRepoError" in causes:
        page = f"https://huggingface.co/{settings.name.partition(':')[2] or settings.name}"
        return "is a gated model", f"Ask for access at {page}, and then log in with `hf auth login`."
    fix = "Check its name and arguments in params.yaml."
    if settings.pretrained and not settings.checkpoint:
        fix += " Where huggingface.co cannot be reached, bring its weights with `histotailor fetch`."
    return f"cannot be built ({' '.join(str(error).split())[:400]})", fix


def _keep_layers(config: Any, count: int) -> None:
    """Later layers are neither loaded nor run. A backbone's configuration also lists its layers by name."""
    config.num_hidden_layers = count
    if hasattr(config, "stage_names"):
        config.stage_names = config.stage_names[: count + 1]
        config.out_indices = [count]


class Transformers(nn.Module):
    """A vision model of the transformers library."""

    def __init__(self, settings: EncoderSettings, channels: int) -> None:
        from transformers import AutoConfig, AutoModel, ImageProcessingMixin, logging

        super().__init__()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        arguments, source = dict(settings.arguments), settings.checkpoint or settings.name
        hub: dict[str, Any] = {"revision": settings.revision} if settings.revision else {}
        self.pretrained_cfg: dict[str, Any] = dict(IMAGENET)
        if saved := arguments.pop("config", None):
            config = AutoConfig.for_model(**saved)
        else:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
            config.update({key: value for key, value in arguments.items() if hasattr(config, key)})
        arguments = {key: value for key, value in arguments.items() if not hasattr(config, key)}
        if cut_short := 0 < max(settings.layers or [0]) < getattr(config, "num_hidden_layers", 0):
            _keep_layers(config, max(settings.layers or [0]))
        if not (settings.mean and settings.std):
            published = ImageProcessingMixin.get_image_processor_dict(source, **hub)[0]
            self.pretrained_cfg |= {name: published.get(f"image_{name}", IMAGENET[name]) for name in IMAGENET}

        if settings.pretrained or settings.checkpoint:
            whole, found = AutoModel.from_pretrained(
                source, config=config, dtype=torch.float32, output_loading_info=True, **hub, **arguments
            )
            if missing := [key for key in found["missing_keys"] if "pooler" not in key]:
                raise ValueError(f"its weights lack {sorted(missing)[0]}")
            unused = sorted(key for key in found["unexpected_keys"] if not re.search(SPARE, key))
            if unused and not (cut_short or "num_hidden_layers" in settings.arguments):
                raise ValueError(f"its architecture has no place for the weights {some_of(unused)}")
        else:
            whole = AutoModel.from_config(config, dtype=torch.float32, **arguments)
        self._config = config
        self.model = getattr(whole, "vision_model", whole).train()
        self.num_features = getattr(self.model.config, "hidden_size", None) or config.hidden_sizes[-1]
        has_class = any(
            name.endswith(("cls_token", "class_embedding")) for name, _ in whole.named_parameters()
        )
        self.num_prefix_tokens = has_class + getattr(config, "num_register_tokens", 0)
        self._norm = next((name for name in LAST_NORMS if hasattr(self.model, name)), "")
        self.depth = getattr(self.model.config, "num_hidden_layers", 0) if self._norm else 0
        self._options = {}
        if "interpolate_pos_encoding" in signature(self.model.forward).parameters:
            self._options["interpolate_pos_encoding"] = True
        self._widen(channels)

    def config(self) -> dict[str, Any]:
        values = json.loads(self._config.to_json_string(use_diff=False))
        return {
            key: value
            for key, value in values.items()
            if key not in ("_name_or_path", "id2label", "label2id")
        }

    def _widen(self, channels: int) -> None:
        name, first = next((n, m) for n, m in self.named_modules() if isinstance(m, nn.Conv2d))
        self.pretrained_cfg["first_conv"] = name
        first.weight = nn.Parameter(first.weight.detach().repeat(1, channels // 3, 1, 1) * (3 / channels))
        for module in self.modules():
            if getattr(module, "num_channels", None) == 3:
                module.num_channels = channels  # type: ignore[assignment]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self._options).last_hidden_state

    def tokens_after(self, images: Tensor, layers: Sequence[int]) -> list[Tensor]:
        states = self.model(pixel_values=images, output_hidden_states=True, **self._options).hidden_states
        return [getattr(self.model, self._norm)(states[layer]) for layer in layers]

    def forward(self, images: Tensor) -> Tensor:
        return pooled(self, images, "class" if self.num_prefix_tokens else "mean")

    def forward_intermediates(self, images: Tensor, intermediates_only: bool) -> list[Tensor]:
        output = self.forward_features(images)
        if output.ndim == 3:
            tokens = output[:, self.num_prefix_tokens :].mT
            output = tokens.unflatten(2, (math.isqrt(tokens.shape[2]), -1))
        return [output]


class Strided(nn.Module):
    """Dercksen et al. 2019: strided convolutions down to a short vector."""

    GRID = 4  # the vector is made from this many cells a side, so that it can say what is where

    def __init__(
        self, in_channels: int, channels: Sequence[int] = (32, 64, 128, 256, 256, 256), latent: int = 128
    ) -> None:
        super().__init__()
        self.num_features = latent
        self.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "first_conv": "stages.0.0"}
        self.stages = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
                for before, after in pairwise((in_channels, *channels))
            )
        )
        self.latent = nn.Linear(channels[-1] * self.GRID**2, latent)

    def forward(self, images: Tensor) -> Tensor:
        return self.latent(adaptive_avg_pool2d(self.stages(images), self.GRID).flatten(1))

    def forward_intermediates(self, images: Tensor, intermediates_only: bool) -> list[Tensor]:
        return [images := stage(images) for stage in self.stages]


class ColourStatistics(nn.Module):
    """Each channel's mean and spread: what can be told without looking at structure."""

    def __init__(self) -> None:
        super().__init__()
        self.num_features = 6
        self.pretrained_cfg = UNIT

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images.mean((2, 3)), images.std((2, 3))], 1)
