"""Regions for pretraining: a low-magnification view, and the tiles that it is made of."""

import numpy as np

from histotailor.slides import grid
from histotailor.slides.glass import glass_colour, stained
from histotailor.slides.image import TileImage
from histotailor.slides.resizing import resized
from histotailor.slides.settings import RegionSettings, TileSettings
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.tiles.shard import REGION_VIEW, Row, image_columns


def choose(tissue: Tissue, side: grid.Side, settings: RegionSettings, rng: np.random.Generator) -> np.ndarray:
    """Corners [N, 2] of the regions with enough tissue, up to the cap."""
    corners = grid.centred(tissue.bounds(), side)
    corners = corners[tissue.share(corners, side) >= settings.min_tissue]
    return corners[np.sort(rng.permutation(len(corners))[: settings.max_per_slide])]


def of_slide(
    slide: Slide, corner: np.ndarray, glass: np.ndarray, tile: TileSettings, settings: RegionSettings
) -> list[Row]:
    pixels = slide.read(corner[0], corner[1], tile.size_um * settings.cells, tile.size_px * settings.cells)
    side = slide.square_px(tile.size_um)
    rows = _rows(pixels, corner, side, glass, settings)
    for row in rows[1:]:
        # Padding would give away where in its region a tile lies.
        if not (0 <= row["x"] <= slide.width - side[0] + 1 and 0 <= row["y"] <= slide.height - side[1] + 1):
            row["stained"] = 0.0
    return [{**row, "label_scale": row["cell"] != REGION_VIEW} for row in rows]


def of_image(image: TileImage, tile: TileSettings, settings: RegionSettings) -> list[Row]:
    """A tile image serves as the region, so here it is the view that has the scale of the labels."""
    pixels = image.read(tile.size_px * settings.cells)
    corner = np.array([image.x, image.y])
    rows = _rows(pixels, corner, image.side / settings.cells, glass_colour(pixels), settings)
    return [{**row, "label_scale": row["cell"] == REGION_VIEW} for row in rows]


def _rows(
    pixels: np.ndarray, corner: np.ndarray, side: grid.Side, glass: np.ndarray, settings: RegionSettings
) -> list[Row]:
    """The view's row, then each cell's."""
    cells = settings.cells
    view = resized(pixels, len(pixels) // cells)
    shares = np.array([stained(cell[::4, ::4], glass).mean() for cell in grid.cut(pixels, cells)])
    corners = np.round(corner + grid.squares(range(cells), range(cells), side)).astype(int)
    parts = zip(range(cells**2), corners, shares, grid.cut(pixels, cells), strict=True)
    return [
        {"cell": cell, "x": x, "y": y, "stained": share, **image_columns(image, settings.lossless)}
        for cell, (x, y), share, image in [(REGION_VIEW, corner, shares.mean(), view), *parts]
    ]
