from typing import Literal

from pydantic import Field

from histotailor.settings import Settings


class Recipe(Settings):
    optimizer: Literal["adam", "adamw", "sgd"] = "adamw"
    rate: float = Field(default=5e-4, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    schedule: Literal["one_cycle", "plateau"] = "one_cycle"
    batch: int = Field(default=32, ge=2)
    epochs: int = Field(default=10, ge=1)
    samples: int | None = Field(default=None, ge=1)  # per epoch; None is one pass
    patience: int | None = Field(default=None, ge=1)  # None trains to the end and keeps the last weights


class Augmentation(Settings):
    flips: bool = False
    turns: bool = False
    rotation: tuple[float, float] = (0, 0)  # degrees
    corners: Literal["mirror", "black"] = "mirror"
    brightness: float = Field(default=0, ge=0, lt=1)
    stain: float = Field(default=0, ge=0, le=2)
    contrast: float = Field(default=0, ge=0, lt=1)
    saturation: float = Field(default=0, ge=0, le=1)
    hue: float = Field(default=0, ge=0, le=0.5)  # of a full turn
    crop: float = Field(default=1, gt=0, le=1)  # the least share of the area that is kept
    grey: float = Field(default=0, ge=0, le=1)  # a probability
    blur: float = Field(default=0, ge=0, le=1)  # a probability
