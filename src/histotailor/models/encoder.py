"""Encoders: from images in [0, 1] to features."""

import json
import math
from itertools import product
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import interpolate

from histotailor.models import networks
from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.models.pooling import pooled, pooled_with_tokens, require_layers, unpooled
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

    def with_token_map(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the tokens of the image as it is as a map [N, channels, rows, columns]."""
        parts, settings = torch.cat(self.parts(images)), self.settings
        if settings.pooling:
            inputs = self._prepared(parts)
            features, layers = pooled_with_tokens(self.network, inputs, settings.pooling, settings.layers)
            maps = torch.cat(layers, 2).mT.unflatten(2, (math.isqrt(layers[0].shape[1]), -1))
        else:
            features, (*_, maps) = self.with_pyramid(parts)
        variants = [features.unflatten(0, (-1, len(images))).mean(0)]
        variants += [self.of_variant(images, variant) for variant in range(1, settings.variants)]
        return torch.stack(variants).mean(0), self._joined(maps.float().split(len(images)), images.shape[-1])

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """Feature maps from fine to coarse, each half as wide as the last, for a decoder."""
        found = self.network.forward_intermediates(self._prepared(images), intermediates_only=True)
        return _halving(found, images.shape[-1])

    def with_pyramid(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features of the images as they are, and their `pyramid`. A network of timm's runs only once."""
        if self.settings.pooling or not hasattr(self.network, "forward_head"):
            return self.of_variant(images, 0), self.pyramid(images)
        last, found = self.network.forward_intermediates(self._prepared(images))
        return self.network.forward_head(last), _halving(found, images.shape[-1])

    def parts(self, images: Tensor) -> list[Tensor]:
        """At its own pixel size a tile is wider than the network's input, so evenly spaced parts cover it."""
        starts, size = self._part_starts(images.shape[-1])
        return [images[..., y : y + size, x : x + size] for y in starts for x in starts]

    def _part_starts(self, side: int) -> tuple[list[int], int]:
        """Where the parts of a tile of that width start along each side, and their width."""
        if not (self.settings.mpp and (size := self.settings.size_px) and side > size):
            return [0], side
        return np.linspace(0, side - size, -(-side // size)).round().astype(int).tolist(), size

    def _joined(self, maps: tuple[Tensor, ...], side: int) -> Tensor:
        """One map from those of a tile's parts, which are averaged where they overlap."""
        (starts, size), cells = self._part_starts(side), maps[0].shape[-1]
        starts = [round(start * cells / size) for start in starts]
        total = maps[0].new_zeros(*maps[0].shape[:2], starts[-1] + cells, starts[-1] + cells)
        counts = total.new_zeros(total.shape[2:])
        for part, (y, x) in zip(maps, product(starts, repeat=2), strict=True):
            total[..., y : y + cells, x : x + cells] += part
            counts[y : y + cells, x : x + cells] += 1
        return total / counts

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


def _halving(found: list[Tensor], image_side: int) -> list[Tensor]:
    maps = list({level.shape[-1]: level for level in found}.values())
    # A transformer has coarse maps only. Maps with no channels tell the decoder the sizes between.
    while 3 * (side := maps[0].shape[-1]) < image_side:
        maps.insert(0, maps[0].new_zeros(len(maps[0]), 0, 2 * side, 2 * side))
    return maps


def save_weights(state: dict[str, Tensor], path: Path) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in state.items()}, path)
