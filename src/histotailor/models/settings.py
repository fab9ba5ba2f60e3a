from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from histotailor.settings import Settings
from histotailor.tiles.view import View

COLOUR = "colour"
STRIDED = "strided"
LARGEST_VIEW_PX = 4096


class EncoderSettings(Settings):
    name: str = "resnet18"  # a model of the library, STRIDED or COLOUR
    library: Literal["timm", "transformers"] = "timm"
    pretrained: bool = False
    checkpoint: str | None = None
    arguments: dict[str, Any] = Field(default={})
    # None is the network's own.
    pooling: Literal["class", "mean", "class+mean", "mean+spread", "class+mean+spread"] | None = None
    variants: int = Field(default=1, ge=1, le=4)  # of each tile, whose features are averaged
    mixed_precision: bool = False  # when frozen
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    size_px: int | None = Field(default=None, ge=16, le=1024)  # what the network takes
    mpp: PositiveFloat | None = None  # the pixel size that it was trained at
    stain: Literal["he", "ihc"] = "he"
    licence: str | None = None  # of the weights that it starts from; None is what their publisher states

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if self.mpp and not self.size_px:
            raise ValueError("with mpp, give size_px too: the width of the network's input, such as 224")
        return self

    def view(self, size_um: float | None, size_px: int) -> View:
        """How to read a tile of the study, whose width may be unknown, for this encoder."""
        at_scale = round(size_um / self.mpp) if size_um and self.mpp else 0
        return View(self.stain, max(self.size_px or size_px, at_scale))
