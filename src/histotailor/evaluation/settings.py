import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from histotailor.protocols.settings import ProtocolName
from histotailor.settings import Settings

ENSEMBLE = "ensemble"


def _budget(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?%|[1-9]\d*", str(value))
    if not match or (match[1] and not 0 < float(match[1]) <= 100):
        raise ValueError("a budget is a share of the labels, such as 50%, or a count, such as 100")
    return value if match[1] else int(match[0])


Budget = Annotated[int | str, BeforeValidator(_budget)]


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
    protocol: ProtocolName | None = None
    """Null for the method's best on validation tiles."""
    budget: Budget | None = None
    """Null for the largest."""
