"""From marks to labelled tiles."""

from typing import Any

import numpy as np
import pandas as pd
import shapely

from histotailor.slides import grid
from histotailor.slides.settings import TileSettings
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.tiles.shard import encode

MIN_TISSUE = 0.05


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


def of_slide(slide: Slide, marks: pd.DataFrame, tile: TileSettings, min_share: float) -> list[dict[str, Any]]:
    """The tiles that a slide's marks name by position, or cover with outlines."""
    drawn = marks.outline != b""
    positions = [(round(mark.x), round(mark.y), mark.label) for mark in marks[~drawn].itertuples()]
    if drawn.any():
        side, tissue = tile.size_um / slide.mpp, Tissue.of(slide)
        corners = grid.anchored(tissue.bounds(), side)
        corners = corners[tissue.share(corners, side) >= MIN_TISSUE]
        areas = class_areas(marks.label[drawn].tolist(), shapely.from_wkb(marks.outline[drawn].to_numpy()))
        labels = predominant(areas, corners, side, min_share)
        positions += [(x, y, label) for (x, y), label in zip(corners.tolist(), labels, strict=True) if label]
    return [
        {
            "x": x,
            "y": y,
            "label": label,
            "he": encode(slide.read(x, y, tile.size_um, tile.size_px), lossless=True),
        }
        for x, y, label in positions
    ]
