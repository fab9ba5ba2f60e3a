"""The JSON files that describe saved weights. See docs/formats.md."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from histotailor.cohort.settings import LabelSettings
from histotailor.models.settings import EncoderSettings
from histotailor.problems import refusal, some_of
from histotailor.store import digest

VERSION = 3  # earlier formats lack only settings whose defaults are what it meant
CARD = "card.json"
TRAINING_FILES = "training_files.json"
WEIGHTS = "model.safetensors"
WHITENING = "whitening.safetensors"
LEAST_PROBABILITY = 1e-12  # before calibration, which takes its logarithm
RESEARCH = "For research use only. Not for diagnosis."


class Card(BaseModel):
    format: Literal[1, 2, 3] = 3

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
            if "members" in cls.model_fields and "encoder" in values:
                raise refusal(
                    folder, "is an encoder, and not a model", "Give a folder of data/models, such as best."
                )
            return cls.model_validate(values)
        except ValidationError as error:
            keys = some_of(".".join(map(str, fault["loc"])) for fault in error.errors())
            raise refusal(folder, f"has no valid {CARD} (see its {keys})") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise refusal(folder, f"has no valid {CARD} ({error})") from None


class EncoderCard(Card):
    encoder: EncoderSettings
    # The tiles that it was made for. Their width is known only if it learnt from slides.
    size_um: float | None = None
    size_px: int | None = None


class Member(BaseModel):
    """One classifier."""

    method: str
    weight: float
    encoder: EncoderSettings
    size_px: int  # at which it reads a tile
    test_views: int
    protocol: str | None = None  # None is the model's

    def files(self, folder: Path) -> tuple[Path, Path]:
        """The weights of its encoder, and of its head."""
        return folder / f"{self.method}.safetensors", folder / f"{self.method}.head.safetensors"


class ModelCard(Card):
    use: str = RESEARCH
    classes: list[str]
    tumour_classes: list[str] | None = None
    labelling: LabelSettings = LabelSettings()  # how its study's annotations became tiles
    size_um: float | None  # unknown for tile images of unknown or mixed scale
    size_px: int  # at which a tile's look is judged
    synthetic: bool
    protocol: str
    budget: str
    fold: int
    members: list[Member]
    temperature: float  # divides the logarithms of the members' mean probabilities
    familiar: dict[str, tuple[float, float]]  # the ranges of slides.look
    validation: dict[str, float | None]  # F1 of each class, and macro, as means over the folds
    provenance: dict[str, str | int]

    @property
    def notice(self) -> str:
        """What every output of the model says of its use."""
        return RESEARCH + " The model was trained on synthetic slides." * self.synthetic


class TrainingFiles(BaseModel):
    """The fingerprints of the files that a model learnt from. A model that is shared may go without them."""

    format: Literal[1] = 1
    sources: list[str]

    def save(self, folder: Path) -> None:
        (folder / TRAINING_FILES).write_text(self.model_dump_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (file := folder / TRAINING_FILES).exists():
            return None
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError:
            raise refusal(
                file, "cannot be read by this release", "Upgrade histotailor, or remove it."
            ) from None


def model_name(folder: Path) -> str:
    """Such as ensemble-linear-fold0-3fa85f6457174562. It ends in a hash of the card and all the weights."""
    card, contents = ModelCard.load(folder), digest(folder / CARD, sorted(folder.glob("*.safetensors")))
    return f"{card.provenance['method']}-{card.protocol}-fold{card.fold}-{contents[:16]}"


def holds_encoder(folder: Path) -> bool:
    """Whether it is an encoder's folder, and not a model's."""
    with suppress(OSError, ValueError, TypeError):
        return "encoder" in json.loads((folder / CARD).read_bytes())
    return False
