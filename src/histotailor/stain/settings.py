from pydantic import Field

from histotailor.settings import Settings


class StainSettings(Settings):
    sparsity: float = Field(default=0.01, ge=0)
    """Vahadane's λ."""
    white_percentile: float | None = Field(default=90, gt=0, le=100)
    """The percentile of a tile's values that counts as white; null for 255."""
