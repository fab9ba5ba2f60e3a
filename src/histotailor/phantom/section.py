"""A tissue section: its outline, and the zones of one pattern each that fill it."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.random import Generator
from PIL import Image, ImageDraw

from histotailor.phantom.fields import LAYOUT_MPP, depth_um, rounded
from histotailor.phantom.patterns import PATTERNS, Layout

ZONE_UM = 800


class Zone(NamedTuple):
    pattern: str
    outline: shapely.Polygon  # in µm


def zones(rng: Generator, size_um: float, classes: list[str]) -> list[Zone]:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    radii_um = 0.45 * size_um / (np.cos(angles) ** 4 + np.sin(angles) ** 4) ** 0.25
    radii_um *= 1 + sum(0.05 / k * np.sin(k * angles + rng.uniform(0, 7)) for k in range(2, 9))
    section = shapely.Polygon(size_um / 2 + radii_um[:, None] * np.c_[np.cos(angles), np.sin(angles)])

    count = max(2, round(0.9 * size_um / ZONE_UM))
    lattice = np.indices((count, count)).reshape(2, -1).T + rng.uniform(0.15, 0.85, (count**2, 2))
    centres = shapely.MultiPoint((0.05 + 0.9 * lattice / count) * size_um)
    cells = shapely.get_parts(shapely.voronoi_polygons(centres, extend_to=section, ordered=True))

    phase = rng.uniform(0, 7, 2)
    outlines = shapely.segmentize(shapely.intersection(cells, section), 20)
    outlines = shapely.transform(outlines, lambda xy: xy + 22 * np.sin(xy[:, ::-1] / 95 + phase))
    patterns = rng.permutation(np.resize(rng.permutation(classes), len(outlines)))
    return [
        Zone(str(pattern), part)
        for pattern, outline in zip(patterns, outlines, strict=True)
        for part in shapely.get_parts(outline)
        if part.area > 50**2
    ]


def lay_out(rng: Generator, section: list[Zone], size_um: float) -> Layout:
    side_px = round(size_um / LAYOUT_MPP)
    air = np.ones((side_px, side_px), bool)
    epithelium, basal = np.zeros((2, side_px, side_px), bool)
    for zone in section:
        canvas = Image.new("1", (side_px, side_px))
        corners = np.array(zone.outline.exterior.coords) / LAYOUT_MPP
        ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), fill=1)
        left, top, right, bottom = canvas.getbbox() or (0, 0, 1, 1)
        box = np.s_[top:bottom, left:right]
        inside = np.asarray(canvas)[box]
        layout = PATTERNS[zone.pattern](rng, inside.shape)
        air[box][inside], epithelium[box][inside] = layout.air[inside], layout.epithelium[inside]
        if zone.pattern == "benign":
            basal[box][inside] = (depth_um(layout.air | layout.epithelium) <= 6)[inside]
    air = rounded(air, 2)
    return Layout(air, epithelium & ~air, basal & epithelium & ~air)
