"""Encoders: from images in [0, 1] to features."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.models.settings import COLOUR, EncoderSettings
from histotailor.problems import refusal


class Encoder(nn.Module):
    """A timm network with its normalisation. It takes `views` images stacked by channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: EncoderSettings, views: int = 1) -> None:
        super().__init__()
        self.settings, self.views = settings, views
        self.network: Any = ColourStatistics() if settings.name == COLOUR else _timm_network(settings, views)
        self.features: int = self.network.num_features
        for name in ("mean", "std"):
            values = torch.tensor(self.network.pretrained_cfg[name]).repeat(views)
            self.register_buffer(name, values[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """[N, 3 × views, H, W] to [N, features]."""
        return self.network(self._normalised(images))

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """Feature maps from fine to coarse, for a decoder."""
        return self.network.forward_intermediates(self._normalised(images), intermediates_only=True)

    def _normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def save(self, folder: Path) -> None:
        """Saves it for one view. Summed kernels on an image equal stacked kernels on its repeats."""
        state = self.network.state_dict()
        if self.views > 1:
            layers = self.network.pretrained_cfg["first_conv"]
            for layer in [layers] if isinstance(layers, str) else layers:
                state[f"{layer}.weight"] = state[f"{layer}.weight"].unflatten(1, (self.views, 3)).sum(1)
        EncoderCard(encoder=self.settings).save(folder)
        save_weights(state, folder / WEIGHTS)

    @classmethod
    def blank(cls, settings: EncoderSettings) -> "Encoder":
        """The architecture alone, which needs no download."""
        return cls(settings.model_copy(update={"pretrained": False}))

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        encoder = cls.blank(EncoderCard.load(folder).encoder)
        encoder.network.load_state_dict(load_file(folder / WEIGHTS))
        return encoder


class ColourStatistics(nn.Module):
    """Each channel's mean and spread: what can be told without looking at structure."""

    def __init__(self) -> None:
        super().__init__()
        self.num_features = 6
        self.pretrained_cfg = {"mean": (0.0,) * 3, "std": (1.0,) * 3}

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([images.mean((2, 3)), images.std((2, 3))], 1)


def save_weights(state: dict[str, Tensor], path: Path) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in state.items()}, path)


def _timm_network(settings: EncoderSettings, views: int) -> Any:
    import timm  # slow to import, and the colour baseline has no use for it

    try:
        return timm.create_model(
            settings.name,
            pretrained=settings.pretrained,
            num_classes=0,
            in_chans=3 * views,
            **settings.arguments,
        )
    except Exception as error:  # timm and the hub's client raise many kinds
        fix = "Check its name and arguments in params.yaml."
        if settings.pretrained:
            fix += " Pretrained weights need a connection to huggingface.co the first time."
        raise refusal(f"encoder '{settings.name}'", f"cannot be built ({error})", fix) from None
