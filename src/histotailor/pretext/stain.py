"""Ding et al. 2023: predict a tile's eosin image from its haematoxylin image."""

from pydantic import Field, PositiveInt
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from histotailor.pretext.base import Context
from histotailor.pretext.translation import Translation
from histotailor.settings import Settings
from histotailor.stain.vahadane import concentrations
from histotailor.training.task import Batch


class StainOptions(Settings):
    mirror: bool = True
    # Of the decoder, from coarse to fine.
    channels: list[PositiveInt] = Field([256, 128, 64, 32, 16], min_length=1)


class Stain(Translation):
    """A U-Net draws the eosin image from the haematoxylin image."""

    Options = StainOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        levels, given = self.pyramid_widths(context.size_px), self.options.channels
        channels = (given[:1] * len(levels) + given)[-len(levels) :]
        self.decoder = UnetDecoder([3, *levels], channels, n_blocks=len(channels))
        self.head = nn.Conv2d(channels[-1], 1, 3, padding=1)

    def pair(self, batch: Batch) -> tuple[Tensor, ...]:
        """The haematoxylin and eosin images, each exp(−concentration)."""
        amounts = concentrations(batch.images[:, 0], batch.stains[:, 0], self.context.stain)
        return amounts.neg_().exp_().split(1, dim=1)

    def predict(self, images: Tensor) -> Tensor:
        grey = images.expand(-1, 3, -1, -1)
        return self.head(self.decoder([grey, *self.encoder.pyramid(grey)])).float().sigmoid()

    def loss(self, predicted: Tensor, target: Tensor) -> Tensor:
        return l1_loss(predicted, target)
