from pydantic import Field, PositiveFloat, field_validator

from histotailor.settings import Settings


class TileSettings(Settings):
    size_um: float = Field(default=512, gt=0)
    size_px: int = Field(default=224, ge=32, le=1024)


class RegionSettings(Settings):
    cells: int = Field(default=4, ge=2, le=8)
    min_tissue: float = Field(default=0.2, gt=0, le=1)
    max_per_slide: int | None = Field(default=None, ge=1)
    lossless: bool = False


class ZoomSettings(Settings):
    fields_um: list[PositiveFloat] = Field(default=[128, 512, 2048, 4096], min_length=2, max_length=5)
    per_slide: int = Field(default=500, ge=1)
    lossless: bool = False

    @field_validator("fields_um")
    @classmethod
    def _rising(cls, fields: list[float]) -> list[float]:
        if fields != sorted(set(fields)):
            raise ValueError("list the fields from narrow to wide, each once")
        return fields


class PatchSettings(Settings):
    per_slide: int = Field(default=500, ge=1)
    lossless: bool = False
