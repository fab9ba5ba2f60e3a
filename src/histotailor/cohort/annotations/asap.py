"""ASAP's XML, which counts from the corner of the whole slide."""

from xml.etree.ElementTree import Element

import numpy as np
import shapely

from histotailor.cohort.annotations import xml
from histotailor.cohort.annotations.shapes import (
    SLIDE,
    Annotation,
    Drawing,
    annotation,
    error_context,
    polygon,
)

SPLINE_STEPS = 4


def read(root: Element) -> Drawing:
    return Drawing([_annotation(*numbered) for numbered in enumerate(root.iter("Annotation"), 1)], SLIDE)


def _annotation(number: int, element: Element) -> Annotation:
    kind, group = element.get("Type", "").strip().lower(), element.get("PartOfGroup", "").strip()
    label = "" if group == "None" else group
    with error_context(f"annotation {number}", label):
        vertices = sorted(element.iter("Coordinate"), key=lambda vertex: xml.number(vertex, "Order", 0))
        points = xml.points(vertices)
    if kind in ("dot", "pointset"):
        outline = shapely.multipoints(points) if len(points) else None
    else:
        outline = None if kind == "measurement" else polygon(_spline(points) if kind == "spline" else points)
    return annotation(label, outline)


def _spline(points: np.ndarray) -> np.ndarray:
    """The closed Catmull–Rom curve through the points."""
    if len(points) < 3:
        return points
    t = np.arange(SPLINE_STEPS)[:, None] / SPLINE_STEPS
    weights = t ** np.arange(4) @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
    return (weights @ np.stack([np.roll(points, shift, 0) for shift in (1, 0, -1, -2)], 1)).reshape(-1, 2)
