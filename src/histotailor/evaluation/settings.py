import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from histotailor.settings import Settings
from histotailor.training.settings import Augmentation, Recipe

ENSEMBLE = "ensemble"

Protocol = Literal["finetune", "linear", "cluster"]


def _budget(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?%|[1-9]\d*", str(value))
    if not match or (match[1] and not 0 < float(match[1]) <= 100):
        raise ValueError("a budget is a share of the labels, such as 50%, or a count, such as 100")
    return value if match[1] else int(match[0])


Budget = Annotated[int | str, BeforeValidator(_budget)]


class FinetuneSettings(Recipe):
    augment: Augmentation = Augmentation(flips=True, turns=True, stain=0.3)
    """Drawn for each tile."""
    dropout: float = Field(default=0.2, ge=0, lt=1)
    """Before the last layer."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """In the loss."""
    balanced: bool = True
    """Draw the classes equally often."""
    test_views: int = Field(default=2, ge=1, le=4)
    """Average predictions over this many quarter turns."""
    linear_c: PositiveFloat = 1.0
    """scikit-learn's C for the `linear` protocol: the less, the stronger the penalty."""
    refit: bool = False
    """Under any protocol, test and save a second fit that also trains on the validation labels."""

    @model_validator(mode="after")
    def _free_to_refit(self) -> Self:
        if self.refit and (self.patience or self.schedule == "plateau"):
            raise ValueError("refit leaves no validation labels for patience or a plateau")
        return self


class KMeansSettings(Settings):
    count: int = Field(default=50, ge=2)
    """k."""
    empty: str | None = None
    """The class of a cluster with no label; null for the commonest."""


class SamplingSettings(Settings):
    undersample: dict[str, str] = Field(default={})
    """`{a: b}` cuts class `a` to the size of `b` in training and validation, never in test."""
    ratio: dict[str, PositiveFloat] = Field(default={})
    """The classes' ratio in counted budgets and in test tiles."""
    test_tiles: int | None = Field(default=None, ge=1)
    """A cap on the test tiles."""


class EnsembleSettings(Settings):
    members: list[str] | None = None
    """Null for all the methods that take H&E."""
    weights: Literal["search", "equal"] = "search"
    """`search` picks them on validation tiles. With `equal`, the ensemble is always the model to deploy."""


class SummarySettings(Settings):
    method: str = ENSEMBLE
    """Whose scores fill the row."""
    protocol: Protocol | None = None
    """Null for the method's best on validation tiles."""
    budget: Budget | None = None
    """Null for the largest."""
