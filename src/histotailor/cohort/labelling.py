"""From marks to labelled tiles."""

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort.settings import LabelSettings
from histotailor.slides import grid, patches
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue

MIN_TISSUE = 0.05
CANDIDATES = 1_000_000

Position = tuple[int, int, str]  # a tile's x, y and label


def class_areas(labels: list[str], outlines: np.ndarray) -> dict[str, shapely.Geometry]:
    """Each class's area. Where classes overlap, the smaller annotation is the more exact, and wins."""
    order = np.argsort(shapely.area(outlines), kind="stable")
    outlines, names = outlines[order], np.array(labels)[order]
    tree = shapely.STRtree(outlines)
    visible = outlines.copy()
    for number, outline in enumerate(outlines):
        over = tree.query(outline, "intersects")
        over = over[(over < number) & (names[over] != names[number])]
        if len(over):
            visible[number] = outline.difference(shapely.union_all(outlines[over]))
    return {name: shapely.union_all(visible[names == name]) for name in sorted(set(labels))}


def predominant(
    areas: dict[str, shapely.Geometry], corners: np.ndarray, side: float, min_share: float
) -> list[str]:
    """For each square, the class that covers most of it, or "" if that is under `min_share`."""
    boxes = shapely.box(*corners.T, *(corners + side).T)
    shares = np.zeros((len(areas), len(boxes)))
    for share, area in zip(shares, areas.values(), strict=True):
        shapely.prepare(area)
        inside = shapely.contains(area, boxes)
        crossed = shapely.intersects(area, boxes) & ~inside
        share[inside] = 1
        share[crossed] = shapely.area(shapely.intersection(area, boxes[crossed])) / side**2
    names = np.array(list(areas))[shares.argmax(0)]
    return np.where(shares.max(0) >= min_share - 1e-9, names, "").tolist()


def at_centres(
    areas: dict[str, shapely.Geometry], corners: np.ndarray, side: float, count: int
) -> list[Position]:
    """For each class, the first `count` squares whose centre it covers."""
    found: list[Position] = []
    for name, area in areas.items():
        shapely.prepare(area)
        inside = corners[shapely.contains_xy(area, corners + side / 2)]
        found += [(x, y, name) for x, y in inside[:count].tolist()]
    return found


def positions(
    slide: Slide, marks: pd.DataFrame, size_um: float, settings: LabelSettings, rng: np.random.Generator
) -> list[Position]:
    """The tiles that a slide's marks name by position, or cover with outlines."""
    drawn = marks.outline != b""
    named = [(round(mark.x), round(mark.y), mark.label) for mark in marks[~drawn].itertuples()]
    if not drawn.any():
        return named
    side, tissue = size_um / slide.mpp, Tissue.of(slide)
    areas = class_areas(marks.label[drawn].tolist(), shapely.from_wkb(marks.outline[drawn].to_numpy()))
    if settings.centres:
        # The candidates owe nothing to the outlines, so an edited outline leaves the other tiles in place.
        corners = patches.choose(slide, tissue, side, CANDIDATES, rng)
        return named + at_centres(areas, corners, side, settings.centres)
    corners = grid.anchored(tissue.bounds(), side)
    corners = corners[tissue.share(corners, side) >= MIN_TISSUE]
    labels = predominant(areas, corners, side, settings.min_share)
    return named + [(x, y, label) for (x, y), label in zip(corners.tolist(), labels, strict=True) if label]
