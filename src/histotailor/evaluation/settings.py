import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from histotailor.settings import Settings
from histotailor.training.settings import Augmentation, Recipe

ENSEMBLE = "ensemble"
MIXED = "mixed"  # the protocol of an ensemble whose members have several

Protocol = Literal["finetune", "linear", "cluster"]


def _budget(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?%|[1-9]\d*", str(value))
    if not match or (match[1] and not 0 < float(match[1]) <= 100):
        raise ValueError("a budget is a share of the labels, such as 50%, or a count, such as 100")
    return value if match[1] else int(match[0])


Budget = Annotated[int | str, BeforeValidator(_budget)]


class FinetuneSettings(Recipe):
    augment: Augmentation = Augmentation(flips=True, turns=True, stain=0.3)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    balanced: bool = True
    test_views: int = Field(default=2, ge=1, le=4)
    linear_c: PositiveFloat = 1.0  # of the linear protocol: the less, the stronger its penalty
    refit: bool = False  # test and save a second fit, which trains on the validation labels too

    @model_validator(mode="after")
    def _free_to_refit(self) -> Self:
        if self.refit and (self.patience or self.schedule == "plateau"):
            raise ValueError("refit leaves no validation labels for patience or a plateau")
        return self


class KMeansSettings(Settings):
    count: int = Field(default=50, ge=2)
    empty: str | None = None  # the class of a cluster with no label; None is the commonest


class SamplingSettings(Settings):
    undersample: dict[str, str] = Field(default={})
    ratio: dict[str, PositiveFloat] = Field(default={})
    test_tiles: int | None = Field(default=None, ge=1)


class EnsembleSettings(Settings):
    members: list[str] | None = None  # None is every method
    weights: Literal["search", "equal"] = "search"


class SummarySettings(Settings):
    method: str = ENSEMBLE
    protocol: Protocol | Literal["mixed"] | None = None  # None is the method's best on validation tiles
    budget: Budget | None = None  # None is the largest
