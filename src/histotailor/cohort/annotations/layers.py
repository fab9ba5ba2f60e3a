"""ImageScope's XML of layers and regions, and HALO's, which has the same layout in other words."""

import re
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from histotailor.cohort.annotations import xml
from histotailor.cohort.annotations.shapes import (
    HALO,
    SLIDE,
    Annotation,
    Drawing,
    annotation,
    ellipse,
    error_context,
    polygon,
)

# ImageScope numbers the types that HALO names.
IMAGESCOPE_TYPES = {"1": "rectangle", "2": "ellipse", "3": "arrow", "4": "ruler"}
HALO_VERTEX = "V"
# A negative region that covers this share of a smaller one surrounds it.
# The share is under 1 because outlines are drawn by hand.
ISLAND_SHARE = 0.5
# A stroke is a line if its ends lie further apart than this share of its length.
OPEN_SHARE = 0.25


def read(root: Element) -> Drawing:
    """ImageScope counts from the corner of the whole slide, and HALO from its bounds."""
    is_halo = root.find(f".//{HALO_VERTEX}") is not None
    layers = enumerate(root.iter("Annotation"), 1)
    annotations = [region for number, layer in layers for region in _layer(number, layer, is_halo)]
    with error_context("it"):
        mpp = xml.number(root, "MicronsPerPixel", 0)
    return Drawing(annotations, HALO if is_halo else SLIDE, mpp or np.nan)


def _layer(layer_number: int, layer: Element, is_halo: bool) -> list[Annotation]:
    """A region has its layer's class, or else its own text. Negative regions are holes in the others."""
    layer_name = _name(layer, "Name")
    regions: list[Annotation] = []
    holes: list[Annotation] = []
    for number, region in enumerate(layer.iter("Region"), 1):
        label = layer_name or _name(region, "Text")
        with error_context(f"region {number} of layer {layer_number}", label):
            drawn = annotation(label, _outline(region, is_halo))
        (holes if _is_set(region, "NegativeROA") else regions).append(drawn)
    return _with_holes(regions, holes)


def _name(element: Element, key: str) -> str:
    """The element's name or text, or else that of its first attribute. Default names count as none."""
    names = [element.get(key, "")]
    for attribute in element.findall("Attributes/Attribute")[:1]:
        names += [attribute.get("Value", ""), attribute.get("Name", "") if key == "Name" else ""]
    return next((name for name in names if not re.fullmatch(r"|Description|Layer ?\d+", name.strip())), "")


def _is_set(region: Element, key: str) -> bool:
    return region.get(key, "").strip().lower() in ("1", "true")


def _outline(region: Element, is_halo: bool) -> shapely.Geometry | None:
    points = xml.points(vertex for vertex in region.iter() if vertex.tag in ("Vertex", HALO_VERTEX))
    kind = region.get("Type", "").strip().lower()
    kind = IMAGESCOPE_TYPES.get(kind, kind)
    if kind in ("arrow", "ruler") or not len(points):
        return None
    # HALO has a type for points, so a polygon of one vertex there is a slip of the mouse.
    if kind == "pin" or (len(points) == 1 and not is_halo):
        return shapely.Point(points[0]) if len(points) == 1 else shapely.multipoints(points)
    # Two vertices are opposite corners of a box. More are an outline, whatever it is typed as.
    if len(points) == 2 and kind == "ellipse":
        return ellipse(points.mean(0), np.diag(np.ptp(points, axis=0) / 2))
    if len(points) == 2 and kind == "rectangle":
        return shapely.box(*points.min(0), *points.max(0))
    if len(points) > 2 and is_halo and _is_line(points, _is_set(region, "HasEndcaps")):
        return None
    return polygon(points)


def _is_line(points: np.ndarray, has_endcaps: bool) -> bool:
    """HALO types an open pen stroke, such as a tumour's margin, as a polygon too.

    Scripts often leave out a polygon's closing vertex, so a gap that is much like its other sides is closed.
    """
    gap, sides = np.linalg.norm(points[-1] - points[0]), np.linalg.norm(np.diff(points, axis=0), axis=1)
    return bool(gap > (0 if has_endcaps else max(2 * sides.max(), OPEN_SHARE * sides.sum())))


def _with_holes(regions: list[Annotation], holes: list[Annotation]) -> list[Annotation]:
    """Cuts the holes out of the regions. The file does not say which region a hole belongs to.

    A hole that cuts no region is returned as an empty annotation, so that it is counted as left out.
    """
    outlines = np.array([hole.outline for hole in holes], object)
    tree, areas, is_used = shapely.STRtree(outlines), shapely.area(outlines), np.zeros(len(holes), bool)
    cut_regions = []
    for label, outline in regions:
        touching = tree.query(outline, "intersects")
        cutting = [
            hole
            for hole in touching[areas[touching] > 0]
            if areas[hole] < outline.area
            or outline.intersection(outlines[hole]).area < ISLAND_SHARE * outline.area
        ]
        is_used[cutting] = True
        cut = outline.difference(shapely.union_all(outlines[cutting])) if cutting else outline
        cut_regions.append(Annotation(label, cut))
    return cut_regions + [annotation(holes[hole].label, None) for hole in np.flatnonzero(~is_used)]
