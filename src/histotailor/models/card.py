"""The JSON files that describe saved weights. See docs/formats.md."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from histotailor.models.settings import EncoderSettings
from histotailor.problems import refusal

VERSION = 2  # format 1 lacks only settings whose defaults are what it meant
CARD = "card.json"
WEIGHTS = "model.safetensors"
LEAST = 1e-12  # a probability is no less than this before it is calibrated
RESEARCH = "For research use only. Not for diagnosis."


class Card(BaseModel):
    format: Literal[1, 2] = 2

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / CARD).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            values = json.loads((folder / CARD).read_bytes())
            if values["format"] not in range(1, VERSION + 1):
                cause = f"has format {values['format']}, and this release reads up to {VERSION}"
                raise refusal(folder, cause, "Upgrade histotailor.")
            return cls.model_validate(values)
        except (OSError, ValueError, KeyError) as error:
            raise refusal(folder, f"has no valid {CARD} ({error})") from None


class EncoderCard(Card):
    encoder: EncoderSettings


class Member(BaseModel):
    """One classifier."""

    method: str
    weight: float
    encoder: EncoderSettings
    size_px: int  # at which it reads a tile
    test_views: int

    def files(self, folder: Path) -> tuple[Path, Path]:
        """The weights of its encoder, and of its head."""
        return folder / f"{self.method}.safetensors", folder / f"{self.method}.head.safetensors"


class ModelCard(Card):
    use: str = RESEARCH
    classes: list[str]
    size_um: float | None  # unknown for tile images of unknown or mixed scale
    size_px: int  # at which a tile's look is judged
    synthetic: bool
    protocol: str
    budget: str
    fold: int
    members: list[Member]
    temperature: float  # divides the logarithms of the members' mean probabilities
    familiar: dict[str, tuple[float, float]]  # the ranges of slides.look
    validation: dict[str, float | None]  # F1 of each class, and macro
    provenance: dict[str, str | int]
