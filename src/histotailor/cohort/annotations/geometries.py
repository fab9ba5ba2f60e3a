"""GeoJSON's geometries. Shapely reads them too, but cannot say what is wrong with a malformed one."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from histotailor.cohort.annotations.shapes import FARTHEST_PX, UnreadableError, ellipse, quoted

# How deep each type nests its lists of numbers.
DEPTHS = {"Point": 1, "MultiPoint": 2, "LineString": 2, "MultiLineString": 3, "Polygon": 3, "MultiPolygon": 4}
TYPES = {name.lower(): name for name in (*DEPTHS, "GeometryCollection")}


def read(geometry: Any) -> shapely.Geometry:
    """Its areas or points. A line labels nothing, and gives an empty polygon."""
    if not isinstance(geometry, dict) or "type" not in geometry:
        raise UnreadableError("has a geometry with no type")
    if not (kind := TYPES.get(str(geometry["type"]).strip().lower())):
        raise UnreadableError(f"has a geometry of the unknown type {_quoted_json(geometry['type'])}")
    key = "geometries" if kind == "GeometryCollection" else "coordinates"
    if not isinstance(parts := geometry.get(key), list):
        raise UnreadableError(f"is a {kind} with no list of {key}")
    if kind == "GeometryCollection":
        return shapely.GeometryCollection([part for part in map(read, parts) if not part.is_empty])
    depth, first = 0, parts
    while isinstance(first, list):
        if not first:
            break  # an empty part shows no depth
        depth, first = depth + 1, first[0]
    if isinstance(first, int | float) and depth != DEPTHS[kind]:
        raise UnreadableError(f"is a {kind} whose coordinates are nested {depth} deep, not {DEPTHS[kind]}")
    if not parts or kind.endswith("LineString"):
        return shapely.Polygon()
    if kind == "Point":
        return shapely.Point(positions([parts])[0])
    if kind == "MultiPoint":
        return shapely.multipoints(positions(parts))
    return _polygon(parts) if kind == "Polygon" else shapely.MultiPolygon([_polygon(part) for part in parts])


def positions(vertices: list[Any]) -> np.ndarray:
    """x and y [N, 2], without any z."""
    if (points := _as_points(vertices)) is not None:
        return points
    # One at a time, to find the faulty vertex. It may also be that only some have a z.
    rows = []
    for vertex in vertices:
        if (point := _as_points([vertex])) is None:
            raise UnreadableError(
                f"has the vertex {_quoted_json(vertex)}, which is not an x and a y in pixels"
            )
        rows.append(point[0])
    return np.array(rows)


def inscribed_ellipse(box: shapely.Geometry) -> shapely.Geometry:
    """The Digital Slide Archive writes a circle or an ellipse as the box around it, which may be turned."""
    corners = shapely.get_coordinates(box)
    return ellipse(corners[:4].mean(0), np.diff(corners[:3], axis=0) / 2) if len(corners) == 5 else box


def _as_points(vertices: list[Any]) -> np.ndarray | None:
    with suppress(ValueError, TypeError, OverflowError):
        points = np.array(vertices, np.float64)
        if points.ndim == 2 and 2 <= points.shape[1] <= 4 and (np.abs(points[:, :2]) < FARTHEST_PX).all():
            return points[:, :2]
    return None


def _polygon(rings: Any) -> shapely.Polygon:
    for ring in rings if isinstance(rings, list) else [rings]:
        if not isinstance(ring, list):
            raise UnreadableError(f"has {_quoted_json(ring)} where a list of vertices belongs")
    if not any(rings):
        return shapely.Polygon()
    shell, *holes = rings
    return shapely.Polygon(_ring(shell), [_ring(hole) for hole in holes if hole])


def _ring(vertices: list[Any]) -> np.ndarray:
    if len(points := positions(vertices)) < 3:
        raise UnreadableError(f"has an outline with {len(points)} of the 3 vertices that an area needs")
    return points


def _quoted_json(value: Any) -> str:
    return quoted(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
