from pydantic import Field

from histotailor.settings import Settings


class TileSettings(Settings):
    size_um: float = Field(default=512, gt=0)
    size_px: int = Field(default=224, ge=32, le=1024)


class RegionSettings(Settings):
    cells: int = Field(default=4, ge=2, le=8)
    min_tissue: float = Field(default=0.2, gt=0, le=1)
    max_per_slide: int | None = Field(default=None, ge=1)
    lossless: bool = False
