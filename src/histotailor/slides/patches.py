"""Tiles at random places, in every view that the methods need."""

import numpy as np

from histotailor.slides.glass import stained
from histotailor.slides.settings import PatchSettings
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.tiles.shard import Row, image_columns
from histotailor.tiles.view import View


def choose(slide: Slide, tissue: Tissue, size_um: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Corners [N, 2] of tiles that lie on the slide, with tissue at their centres."""
    return np.round(
        tissue.points(rng, count, slide.centre_bounds(size_um)) - slide.square_px(size_um) / 2
    ).astype(int)


def rows(
    images: dict[View, np.ndarray], x: int, y: int, glass: np.ndarray, settings: PatchSettings
) -> list[Row]:
    """A row for each view of one place. The first is the study's own H&E tile."""
    first = next(iter(images))
    place = {"x": x, "y": y, "cell": 0, "stained": stained(images[first], glass).mean()}
    return [
        {**place, "label_scale": view == first, **image_columns(image, settings.lossless, view.stain)}
        for view, image in images.items()
    ]
