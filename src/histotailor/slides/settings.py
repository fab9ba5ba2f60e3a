from pydantic import Field, PositiveFloat, field_validator

from histotailor.settings import Settings


class TileSettings(Settings):
    size_um: float = Field(default=512, gt=0)
    """A tile's width on the slide."""
    size_px: int = Field(default=224, ge=32, le=1024)
    """Its width as stored."""


class RegionSettings(Settings):
    cells: int = Field(default=4, ge=2, le=8)
    """A region is this many tiles wide and high."""
    min_tissue: float = Field(default=0.2, gt=0, le=1)
    """The share of tissue that a region needs. It does not affect labelled tiles."""
    max_per_slide: int | None = Field(default=None, ge=1)
    """A cap on regions, drawn at random; null for all."""
    lossless: bool = False
    """Store PNG instead of JPEG."""


class ZoomSettings(Settings):
    fields_um: list[PositiveFloat] = Field(default=[128, 512, 2048, 4096], min_length=2, max_length=5)
    """The views' widths."""
    per_slide: int = Field(default=500, ge=1)
    """How many points of a slide get the views."""
    lossless: bool = False
    """Store PNG instead of JPEG."""

    @field_validator("fields_um")
    @classmethod
    def _rising(cls, fields: list[float]) -> list[float]:
        if fields != sorted(set(fields)):
            raise ValueError("list the fields from narrow to wide, each once")
        return fields


class PatchSettings(Settings):
    per_slide: int = Field(default=500, ge=1)
    """How many tiles are cut."""
    lossless: bool = False
    """Store PNG instead of JPEG."""
