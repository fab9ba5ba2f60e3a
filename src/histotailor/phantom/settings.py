from typing import Literal

from pydantic import Field

from histotailor.settings import Settings


class PhantomSettings(Settings):
    organ: Literal["lung", "prostate"] = "lung"
    """Whose classes are drawn."""
    patients: int = Field(default=24, ge=1, le=2000)
    """Each has one square slide."""
    size_um: float = Field(default=2560, ge=512, le=10_000)
    """A slide's width."""
    seed: int = 0
    """Seeds the drawing."""
