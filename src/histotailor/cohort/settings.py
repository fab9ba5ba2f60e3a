import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from histotailor.cohort.names import name_key
from histotailor.settings import Settings

# What the splits keep together, from the best to the worst.
SplitBy = Literal["patients", "cases", "some files", "files"]
REGROUP = "give cohort.patient_pattern, or a table with a patient column (`histotailor table` starts one)"
STALE_LABELS = "is missing or not mounted, so the labels are those of the last run that could read it"
UNFAMILIAR = "unfamiliar"  # what maps call the tissue that they leave out, so no class may have this name


class CohortSettings(Settings):
    slides: str | None = None
    """A folder of slides, or a table; null for tile images alone."""
    labels: str | None = None
    """Annotation files, class folders or a table; null before there are any."""
    classes: list[str] | None = None
    """The class names; null for those found."""
    tumour_classes: list[str] | None = Field(default=None, min_length=1)
    """The classes that count as tumour in a [pattern or a grade](predicting.md#pattern-and-grade)."""
    patient_pattern: str | None = None
    """A regular expression whose first group finds the patient in a file's path; null
    [tells cases from the paths](your-data.md#patients-and-cases)."""
    mpp: float | None = Field(default=None, gt=0)
    """µm per pixel of files that state none."""
    external_sites: list[str] = Field(default=[])
    """The sites that are kept for an external test."""
    aliases: dict[str, str | None] = Field(default={})
    """Other names of classes; null sets a class aside."""
    mask_values: dict[int, str | None] = Field(default={})
    """The class of each value of a label mask."""
    frame: Literal["bounds", "slide"] | None = None
    """What GeoJSON counts from; null is `bounds`, if the tissue bears it out."""
    allow_enlarging: bool = False
    """Allow slides that are over 10% coarser than the tiles."""
    accepted_rescans: list[str] = Field(default=[])
    """New scans that their slides' old annotations still fit, as `check` names them."""

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @property
    def named_classes(self) -> list[str]:
        """The names that the user has said are classes', aliases included."""
        return [*(self.classes or ()), *self.aliases]

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[str] | None) -> list[str] | None:
        if classes is not None and len(set(map(name_key, classes))) < max(2, len(classes)):
            raise ValueError("name two or more classes, each once")
        if UNFAMILIAR in (classes or ()):
            raise ValueError(f"'{UNFAMILIAR}' names the tissue that a map leaves out: rename the class")
        return classes


class SplitSettings(Settings):
    test: float | Literal["rotate", "sites"] = 0.25
    """A share of patients, or 0 for none. `rotate` tests each patient once, and `sites` each site."""
    folds: int = Field(default=5, ge=1, le=100)
    """1 validates once, on a fifth of the patients. With `sites` there is one for each site."""

    @field_validator("test", mode="before")
    @classmethod
    def _share(cls, test: object) -> object:
        text = str(test).strip().lower()
        if not re.fullmatch(r"rotate|sites|0|0?\.\d+", text):
            raise ValueError("give a share of patients from 0 to under 1, such as 0.25, 'rotate' or 'sites'")
        return text

    @model_validator(mode="after")
    def _enough_folds_to_rotate(self) -> Self:
        if self.test == "rotate" and self.folds < 3:
            raise ValueError("rotating the test patients takes 3 folds or more")
        return self


class LabelSettings(Settings):
    min_share: float = Field(default=0.5, gt=0, le=1)
    """The share of a tile that its class must cover."""
    centres: int | None = Field(default=None, ge=1)
    """Instead of the grid, cut up to this many random tiles per class and slide, labelled by their
    centres."""
