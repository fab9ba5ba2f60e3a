"""What every format is read into."""

from typing import NamedTuple

import numpy as np
import shapely

# What a file's coordinates count from.
BOUNDS, SLIDE = "bounds", "slide"


class Annotation(NamedTuple):
    label: str  # empty if it has no class
    outline: shapely.Geometry  # a valid area, or points; empty if it is neither


class Drawing(NamedTuple):
    annotations: list[Annotation]
    frame: str  # BOUNDS, SLIDE, or a mask's size, such as 800x600
    mpp: float = float("nan")  # that it was drawn at, if it says
    slide: str = ""  # the name of the file that it was drawn on, if it says


def annotation(label: object, outline: shapely.Geometry | None) -> Annotation:
    name = " ".join(str("" if label is None else label).split())
    if outline is None:
        return Annotation(name, shapely.Polygon())
    if not (np.abs(shapely.get_coordinates(outline)) < 1e9).all():
        raise ValueError(f"an outline of '{name}' has a coordinate that is no position")
    if shapely.get_dimensions(outline) == 0:
        return Annotation(name, outline)
    parts = shapely.get_parts(shapely.make_valid(outline, method="structure", keep_collapsed=False))
    return Annotation(name, shapely.union_all(parts[shapely.area(parts) > 0]))


def polygon(points: np.ndarray) -> shapely.Geometry | None:
    return shapely.Polygon(points) if len(points) > 2 else None


def without_smaller(outline: shapely.Geometry, holes: np.ndarray) -> shapely.Geometry:
    """Cuts the holes out of an area. One that is larger than the area holds it as an island."""
    holes = holes[(shapely.area(holes) < outline.area) & shapely.intersects(outline, holes)]
    return outline.difference(shapely.union_all(holes)) if len(holes) else outline
