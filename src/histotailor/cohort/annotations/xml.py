"""ASAP's and ImageScope's XML. Both count from the corner of the whole slide."""

import io
import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml.ElementTree import iterparse

from histotailor.cohort.annotations.shapes import (
    SLIDE,
    Annotation,
    Drawing,
    annotation,
    polygon,
    without_smaller,
)

DEEPEST = 100
SPLINE_STEPS = 4
# ImageScope's types of region. The others are outlines, whatever they are typed as.
ELLIPSE, ARROW, RULER = "2", "3", "4"


def read(data: bytes) -> Drawing:
    depth = 0
    for event, root in iterparse(io.BytesIO(data.lstrip()), ("start", "end"), forbid_dtd=True):  # noqa: B007
        if (depth := depth + (1 if event == "start" else -1)) > DEEPEST:
            raise ValueError(f"it is nested over {DEEPEST} deep")
    if root.tag == "ASAP_Annotations":
        return Drawing([_asap(element) for element in root.iter("Annotation")], SLIDE)
    if root.tag != "Annotations":
        raise ValueError(f"its root is <{root.tag}>")
    found = [region for layer in root.iter("Annotation") for region in _layer(layer)]
    return Drawing(found, SLIDE, _number(root.get("MicronsPerPixel") or "0") or np.nan)


def _number(text: str) -> float:
    return float(text.replace(",", "."))  # both programs write in the computer's locale


def _points(elements: Iterable[Element]) -> np.ndarray:
    return np.array([[_number(point.attrib[axis]) for axis in "XY"] for point in elements]).reshape(-1, 2)


def _asap(element: Element) -> Annotation:
    points = _points(sorted(element.iter("Coordinate"), key=lambda point: int(point.get("Order", 0))))
    kind, group = element.get("Type", "").lower(), element.get("PartOfGroup")
    if kind in ("dot", "pointset"):
        outline = shapely.multipoints(points) if len(points) else None
    else:
        outline = None if kind == "measurement" else polygon(_spline(points) if kind == "spline" else points)
    return annotation(None if group == "None" else group, outline)


def _spline(points: np.ndarray) -> np.ndarray:
    """The closed Catmull–Rom curve through the points."""
    if len(points) < 3:
        return points
    t = np.arange(SPLINE_STEPS)[:, None] / SPLINE_STEPS
    weights = t ** np.arange(4) @ np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
    return (weights @ np.stack([np.roll(points, shift, 0) for shift in (1, 0, -1, -2)], 1)).reshape(-1, 2)


def _named(element: Element, key: str) -> str:
    """Its own name or text, or else that of its first attribute."""
    names = [element.get(key, "")]
    for attribute in element.findall("Attributes/Attribute")[:1]:
        names += [attribute.get("Value", ""), attribute.get("Name", "") if key == "Name" else ""]
    return next((name for name in names if not re.fullmatch(r"\s*|Description|Layer ?\d+", name)), "")


def _layer(layer: Element) -> list[Annotation]:
    """A region has its layer's class, or else its own text. Negative regions are holes in the others."""
    regions: dict[bool, list[Annotation]] = {False: [], True: []}
    for region in layer.iter("Region"):
        points, kind = _points(region.iter("Vertex")), region.get("Type")
        if len(points) == 1:
            outline = shapely.Point(points[0])
        elif len(points) == 2 and kind == ELLIPSE:  # the corners of its box
            turns = np.linspace(0, 2 * np.pi, 128, endpoint=False)
            outline = polygon(
                points.mean(0) + np.c_[np.cos(turns), np.sin(turns)] * np.ptp(points, axis=0) / 2
            )
        elif len(points) == 2 and kind == "1":
            outline = shapely.envelope(shapely.multipoints(points))
        else:
            outline = None if kind in (ARROW, RULER) else polygon(points)
        label = _named(layer, "Name") or _named(region, "Text")
        regions[region.get("NegativeROA") == "1"].append(annotation(label, outline))
    holes = np.array([hole.outline for hole in regions[True]], object)
    return [own._replace(outline=without_smaller(own.outline, holes)) for own in regions[False]]
