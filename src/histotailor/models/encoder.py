"""Encoders: from images in [0, 1] to features."""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import interpolate

from histotailor.models import networks
from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.models.pooling import pooled, require_layers, unpooled
from histotailor.models.settings import EncoderSettings
from histotailor.models.variants import VARIANTS
from histotailor.problems import refusal


class Encoder(nn.Module):
    """A network with its scale, normalisation and pooling. It takes `stacked` images, joined by channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: EncoderSettings, stacked: int = 1) -> None:
        super().__init__()
        self.stacked = stacked
        self.network, self.settings = networks.build(settings, 3 * stacked)
        self.features: int = getattr(self.network, "head_hidden_size", self.network.num_features)
        if settings.pooling:
            self.features = self.network.num_features * len(settings.pooling.split("+"))
            self.features *= len(settings.layers or [1])
            if "class" in settings.pooling and not getattr(self.network, "num_prefix_tokens", 0):
                raise refusal(f"encoder '{settings.name}'", "has no class token", "Set its pooling to mean.")
        if settings.layers:
            require_layers(self.network, settings)
        for name in ("mean", "std"):
            values = torch.tensor(getattr(self.settings, name)).repeat(stacked)
            self.register_buffer(name, values[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """[N, 3 × stacked, H, W] to [N, features]."""
        variants = [self.of_variant(images, variant) for variant in range(self.settings.variants)]
        return torch.stack(variants, 1).mean(1)

    def of_variant(self, images: Tensor, variant: int) -> Tensor:
        """One pass of the network: the features of one of VARIANTS. Number 0 is the image as it is."""
        images = VARIANTS[variant](images.reshape(-1, 3, *images.shape[2:])).reshape(images.shape)
        parts, settings = self.parts(images), self.settings
        inputs = self._prepared(torch.cat(parts))
        if settings.pooling:
            features = pooled(self.network, inputs, settings.pooling, settings.layers)
        else:
            features = self.network(inputs)
        return features.unflatten(0, (len(parts), -1)).mean(0)

    def tokens(self, images: Tensor) -> Tensor:
        """Each token's part in the features of the image as it is: [N, tokens, features]."""
        assert self.settings.pooling, "a network that pools for itself gives no tokens"
        return unpooled(self.network, self._prepared(images), self.settings.pooling, self.settings.layers)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """Feature maps from fine to coarse, each half as wide as the last, for a decoder."""
        found = self.network.forward_intermediates(self._prepared(images), intermediates_only=True)
        maps = list({level.shape[-1]: level for level in found}.values())
        # A transformer has coarse maps only. Maps with no channels tell the decoder the sizes between.
        while 3 * (side := maps[0].shape[-1]) < images.shape[-1]:
            maps.insert(0, maps[0].new_zeros(len(images), 0, 2 * side, 2 * side))
        return maps

    def parts(self, images: Tensor) -> list[Tensor]:
        """At its own pixel size a tile is wider than the network's input, so evenly spaced parts cover it."""
        side, size = images.shape[-1], self.settings.size_px
        if not (self.settings.mpp and size and side > size):
            return [images]
        starts = np.linspace(0, side - size, -(-side // size)).round().astype(int)
        return [images[..., y : y + size, x : x + size] for y in starts for x in starts]

    def _prepared(self, images: Tensor) -> Tensor:
        if (size := self.settings.size_px) and images.shape[-1] != size:
            images = interpolate(images, (size, size), mode="bilinear", antialias=True)
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def save(self, folder: Path) -> None:
        """Saves it for one image. Summed kernels on an image equal stacked kernels on its repeats."""
        state = self.network.state_dict()
        if self.stacked > 1:
            layers = self.network.pretrained_cfg["first_conv"]
            for layer in [layers] if isinstance(layers, str) else layers:
                state[f"{layer}.weight"] = state[f"{layer}.weight"].unflatten(1, (self.stacked, 3)).sum(1)
        EncoderCard(encoder=self.settings).save(folder)
        save_weights(state, folder / WEIGHTS)
        if config := networks.published_config(self.network, self.settings):
            (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    @classmethod
    def restore(cls, settings: EncoderSettings, weights: Path) -> "Encoder":
        encoder = cls(settings)
        encoder.network.load_state_dict(load_file(weights))
        return encoder

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        return cls.restore(EncoderCard.load(folder).encoder, folder / WEIGHTS)


def save_weights(state: dict[str, Tensor], path: Path) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in state.items()}, path)
