"""Concentric views of one point, for telling magnifications apart."""

import numpy as np

from histotailor.slides.glass import stained
from histotailor.slides.resizing import resized
from histotailor.slides.settings import ZoomSettings
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.tiles.shard import Row, image_columns


def choose(slide: Slide, tissue: Tissue, settings: ZoomSettings, rng: np.random.Generator) -> np.ndarray:
    """Centres [N, 2] whose widest view lies on the slide, since padding would give it away."""
    return tissue.points(rng, settings.per_slide, slide.centre_bounds(settings.fields_um[-1]))


def of_slide(
    slide: Slide, centre: np.ndarray, glass: np.ndarray, size_px: int, settings: ZoomSettings
) -> list[Row]:
    """A row for each field, from narrow to wide."""
    rows = []
    for number, field in enumerate(settings.fields_um):
        x, y = np.round(centre - slide.square_px(field) / 2).astype(int)
        # The last resampling is the same for every field, so sharpness does not tell which level was read.
        double = slide.read(x, y, field, 2 * size_px)
        image = resized(double, size_px)
        facts = {"cell": number, "stained": stained(image, glass).mean(), "label_scale": False}
        rows.append({"x": x, "y": y, **facts, **image_columns(image, settings.lossless)})
    return rows
