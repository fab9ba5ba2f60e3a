import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from histotailor.cohort.names import plain
from histotailor.settings import Settings


class CohortSettings(Settings):
    slides: str | None = None
    labels: str | None = None
    classes: list[str] | None = None
    mpp: float | None = Field(default=None, gt=0)
    external_sites: list[str] = Field(default=[])
    aliases: dict[str, str | None] = Field(default={})  # None is no class
    mask_values: dict[int, str | None] = Field(default={})
    frame: Literal["bounds", "slide"] | None = None  # of GeoJSON; None is bounds, if the tissue bears it out
    allow_enlarging: bool = False

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[str] | None) -> list[str] | None:
        if classes is not None and len(set(map(plain, classes))) < max(2, len(classes)):
            raise ValueError("name two or more classes, each once")
        return classes


class SplitSettings(Settings):
    test: float | Literal["rotate", "sites"] = 0.25
    folds: int = Field(default=5, ge=1, le=100)

    @field_validator("test", mode="before")
    @classmethod
    def _share(cls, test: object) -> object:
        text = str(test).strip().lower()
        if not re.fullmatch(r"rotate|sites|0|0?\.\d+", text):
            raise ValueError("give a share of patients from 0 to under 1, such as 0.25, 'rotate' or 'sites'")
        return text

    @model_validator(mode="after")
    def _room_to_rotate(self) -> Self:
        if self.test == "rotate" and self.folds < 3:
            raise ValueError("rotating the test patients takes 3 folds or more")
        return self


class LabelSettings(Settings):
    min_share: float = Field(default=0.5, gt=0, le=1)
    centres: int | None = Field(default=None, ge=1)  # per class and slide; None labels the grid
