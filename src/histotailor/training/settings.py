from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from histotailor.settings import Settings


class Recipe(Settings):
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    """`sgd` has momentum 0.9."""
    rate: float = Field(default=5e-4, gt=0)
    """The highest learning rate."""
    weight_decay: float = Field(default=0.05, ge=0)
    """The optimiser's own."""
    schedule: Literal["one_cycle", "plateau"] = "one_cycle"
    """`one_cycle` warms up for 15% of the steps and then decays to zero. `plateau` cuts the rate tenfold
    after more than 5 epochs without a better validation loss."""
    batch: int = Field(default=32, ge=2)
    """Samples in a step, over all GPUs."""
    epochs: int = Field(default=10, ge=1)
    """The most that are run."""
    samples: int | None = Field(default=None, ge=1)
    """Samples in an epoch, rounded up to whole batches; null for one pass over the tiles."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many epochs without a better validation loss, and keep the best weights. Null trains to
    the end and keeps the last."""

    @property
    def is_steered_by_validation(self) -> bool:
        return bool(self.patience) or self.schedule == "plateau"


class Augmentation(Settings):
    flips: bool = False
    """Random flips."""
    turns: bool = False
    """Random quarter turns."""
    rotation: tuple[float, float] = (0, 0)
    """A range of angles, in degrees."""
    corners: Literal["mirror", "black"] = "mirror"
    """What fills the corners that rotation opens."""
    brightness: float = Field(default=0, ge=0, lt=1)
    """Is scaled by 1 ± this."""
    stain: float = Field(default=0, ge=0, le=2)
    """Each separated stain is scaled by exp(± this)."""
    contrast: float = Field(default=0, ge=0, lt=1)
    """Is scaled by 1 ± this."""
    saturation: float = Field(default=0, ge=0, le=1)
    """Is scaled by 1 ± this."""
    hue: float = Field(default=0, ge=0, le=0.5)
    """Colours turn about the grey axis by ± this share of a full turn."""
    crop: float = Field(default=1, gt=0, le=1)
    """A random square of at least this share of the area is enlarged to the whole."""
    grey: float = Field(default=0, ge=0, le=1)
    """The probability of losing colour."""
    blur: float = Field(default=0, ge=0, le=1)
    """The probability of a Gaussian blur."""


def _in_place(changes: Augmentation) -> Augmentation:
    if changes.flips or changes.turns or any(changes.rotation) or changes.crop < 1:
        raise ValueError("this would move the input away from its target: change only its colours")
    return changes


InPlaceAugmentation = Annotated[Augmentation, AfterValidator(_in_place)]
