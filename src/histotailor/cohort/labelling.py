"""From marks to labelled tiles."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort import frames
from histotailor.cohort.settings import LabelSettings
from histotailor.problems import refusal
from histotailor.slides import grid, patches
from histotailor.slides.masks import MaskAndGrid
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue

CANDIDATES = 1_000_000

Position = tuple[int, int, str]  # a tile's x, y and label


def visible_parts(names: np.ndarray, outlines: np.ndarray) -> np.ndarray:
    """What is left of each outline. Where classes overlap, the smaller annotation is more exact, and wins."""
    rank = np.argsort(np.argsort(shapely.area(outlines), kind="stable"))
    tree, visible = shapely.STRtree(outlines), outlines.copy()
    for number, outline in enumerate(outlines):
        over = tree.query(outline, "intersects")
        over = over[(rank[over] < rank[number]) & (names[over] != names[number])]
        if len(over):
            visible[number] = outline.difference(shapely.union_all(outlines[over]))
    return visible


def class_areas(labels: list[str], outlines: np.ndarray) -> dict[str, shapely.Geometry]:
    visible = visible_parts(names := np.array(labels), outlines)
    return {name: shapely.union_all(visible[names == name]) for name in sorted(set(labels))}


def predominant(
    areas: dict[str, shapely.Geometry], corners: np.ndarray, side: grid.Side, min_share: float
) -> list[str]:
    """For each square, the class that covers most of it, or "" if that is under `min_share`."""
    boxes = shapely.box(*corners.T, *(corners + side).T)
    shares = np.zeros((len(areas), len(boxes)))
    for share, area in zip(shares, areas.values(), strict=True):
        shapely.prepare(area)
        inside = shapely.contains(area, boxes)
        crossed = shapely.intersects(area, boxes) & ~inside
        share[inside] = 1
        share[crossed] = shapely.area(shapely.intersection(area, boxes[crossed])) / shapely.area(
            boxes[crossed]
        )
    names = np.array(list(areas))[shares.argmax(0)]
    return np.where(shares.max(0) >= min_share - 1e-9, names, "").tolist()


def at_centres(
    areas: dict[str, shapely.Geometry], corners: np.ndarray, side: grid.Side, count: int
) -> list[Position]:
    """For each class, the first `count` squares whose centre it covers."""
    found: list[Position] = []
    for name, area in areas.items():
        shapely.prepare(area)
        inside = corners[shapely.contains_xy(area, corners + side / 2)]
        found += [(x, y, name) for x, y in inside[:count].tolist()]
    return found


def votes(
    slide: Slide,
    load_mask: Callable[[], MaskAndGrid],
    marks: pd.DataFrame,
    size_um: float,
    settings: LabelSettings,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, int]:
    """Each `reader`'s `label` for the tiles at `x` and `y`, and how many areas gave no tile."""
    side, drawn = slide.square_px(size_um), marks[marks.outline != b""]
    found = [
        (round(mark.x), round(mark.y), mark.label, mark.reader)
        for mark in marks[marks.outline == b""].itertuples()
    ]
    without_tiles = 0
    if len(drawn):
        mask = load_mask()
        require_fit(slide, mask.tissue, drawn)
        if settings.centres:
            # The candidates owe nothing to the outlines, so editing one leaves the other tiles in place.
            corners = patches.choose(slide, mask.tissue, size_um, CANDIDATES, rng)
        else:
            corners = mask.grid[["x", "y"]].to_numpy()
        for reader, rows in drawn.groupby("reader"):
            outlines, labels = shapely.from_wkb(rows.outline.to_numpy()), rows.label.to_numpy()
            is_area = shapely.area(outlines) > 0
            for label, points in zip(labels[~is_area], outlines[~is_area], strict=True):
                found += [
                    (round(x), round(y), label, reader) for x, y in shapely.get_coordinates(points) - side / 2
                ]
            if is_area.any():
                tiles = _covered(
                    class_areas(labels[is_area].tolist(), outlines[is_area]), corners, side, settings
                )
                without_tiles += _count_without_tiles(labels[is_area], outlines[is_area], tiles, side)
                found += [(*tile, reader) for tile in tiles]
    return pd.DataFrame(found, columns=["x", "y", "label", "reader"]), without_tiles


def require_fit(slide: Slide, tissue: Tissue, drawn: pd.DataFrame) -> None:
    for (frame, trust), rows in drawn[drawn.trust < 2].groupby(["frame", "trust"]):
        outlines = shapely.from_wkb(rows.outline.to_numpy())
        if fault := frames.misfit(tissue, outlines, np.array(slide.origin), frame, bool(trust)):
            raise refusal(rows.path.iloc[0], *fault)


def _covered(
    areas: dict[str, shapely.Geometry], corners: np.ndarray, side: grid.Side, settings: LabelSettings
) -> list[Position]:
    if settings.centres:
        return at_centres(areas, corners, side, settings.centres)
    labels = predominant(areas, corners, side, settings.min_share)
    return [(x, y, label) for (x, y), label in zip(corners.tolist(), labels, strict=True) if label]


def _count_without_tiles(
    labels: np.ndarray, outlines: np.ndarray, tiles: list[Position], side: grid.Side
) -> int:
    """How many outlines meet no tile of their class."""
    corners, names = (
        np.array([tile[:2] for tile in tiles]).reshape(-1, 2),
        np.array([tile[2] for tile in tiles], object),
    )
    outline, tile = shapely.STRtree(shapely.box(*corners.T, *(corners + side).T)).query(
        outlines, "intersects"
    )
    return len(outlines) - len(set(outline[labels[outline] == names[tile]]))
