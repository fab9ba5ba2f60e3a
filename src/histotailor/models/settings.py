from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from histotailor.settings import Settings
from histotailor.tiles.view import View

COLOUR = "colour"
STRIDED = "strided"
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
LOCAL_DIR = "local-dir:"  # before a folder that timm saved
LARGEST_VIEW_PX = 4096


class EncoderSettings(Settings):
    name: str = "resnet18"
    """A model of the library, or `strided`: Dercksen's, with the arguments `channels` and `latent`."""
    library: Literal["timm", "transformers"] = "timm"
    """Which builds the network."""
    pretrained: bool = False
    """Fetch its weights from huggingface.co."""
    checkpoint: str | None = None
    """Take its weights from a file (timm) or a folder (transformers)."""
    revision: str | None = None
    """The commit of its weights on huggingface.co; null for the latest. A card records the one used."""
    arguments: dict[str, Any] = Field(default={})
    """For the library. For timm, a `…_layer` may name a class of `timm.layers` or `torch.nn`."""
    pooling: Literal["class", "mean", "class+mean", "mean+spread", "class+mean+spread"] | None = None
    """Its class token, and the mean and standard deviation over places; null for its own."""
    layers: list[PositiveInt] | None = Field(default=None, min_length=1)
    """Pool each of these layers of a transformer, counted from 1, and join them; null for the last."""
    variants: int = Field(default=1, ge=1, le=4)
    """Average the features of this many [variants](methods.md#the-default-recipe) of each tile, at one pass
    each."""
    whiten: bool | None = None
    """Learn from unlabelled patches to discount colour and orientation, for `linear`. Null does so if there
    are several `variants`."""
    mixed_precision: bool = False
    """Also when it is frozen. Twice as fast, but the rounding can swamp a weak encoder's features."""
    mean: tuple[float, float, float] | None = None
    """Its normalisation; null for the published one."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Likewise."""
    size_px: int | None = Field(default=None, ge=16, le=1024)
    """Its input's width: see [foundation models](comparing.md#foundation-models)."""
    mpp: PositiveFloat | None = None
    """The pixel size that it was trained at."""
    stain: Literal["he", "ihc"] = "he"
    """`ihc` takes the registered IHC tile instead."""
    licence: str | None = None
    """Of the weights that it starts from, for the model's card; null for what their publisher states."""

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if self.mpp and not self.size_px:
            raise ValueError("with mpp, give size_px too: the width of the network's input, such as 224")
        if self.layers and not self.pooling:
            raise ValueError("with layers, give a pooling too, such as class+mean")
        if self.layers and self.layers != sorted(set(self.layers)):
            raise ValueError("list the layers from first to last, each once")
        return self

    @property
    def is_whitened(self) -> bool:
        return self.variants > 1 if self.whiten is None else self.whiten

    @property
    def weights_path(self) -> str | None:
        """The user's file or folder that it starts from."""
        return self.checkpoint or (
            self.name.removeprefix(LOCAL_DIR) if self.name.startswith(LOCAL_DIR) else None
        )

    @property
    def starts_random(self) -> bool:
        return not (self.pretrained or self.weights_path)

    def view(self, size_um: float | None, size_px: int) -> View:
        """How to read a tile of the study, whose width may be unknown, for this encoder."""
        at_scale = round(size_um / self.mpp) if size_um and self.mpp else 0
        return View(self.stain, max(self.size_px or size_px, at_scale))
