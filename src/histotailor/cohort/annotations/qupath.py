"""GeoJSON, as old and new QuPath export it, and as it imports it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from histotailor.cohort.annotations.shapes import BOUNDS, SLIDE, Annotation, Drawing, annotation
from histotailor.store import whole

DETECTIONS = ("detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject")
# A prediction has the class "CLASS: predicted". A class, unlike a name, outlives splitting and merging.
PREDICTED = "predicted"


def read(data: bytes) -> Drawing:
    """Our own files and export script record the slide's name, and the origin that coordinates count from."""
    document = json.loads(data)
    slide: dict[str, Any] = {}
    if isinstance(document, dict):
        slide = document.get("slide") or {}
        document = [document] if document.get("type") == "Feature" else document["features"]
    found = [_annotation(feature) for feature in document]
    if not slide:
        return Drawing(found, BOUNDS)
    origin = np.array(slide["origin"], np.float64)
    moved = [annotation(label, shapely.transform(outline, origin.__add__)) for label, outline in found]
    return Drawing(moved, SLIDE, slide=str(slide["name"]))


def is_prediction(label: str) -> bool:
    return ":" in label and label.rpartition(":")[2].strip().lower() == PREDICTED


def feature(outline: shapely.Geometry, origin: tuple[int, int], **properties: object) -> dict[str, Any]:
    """An annotation, from an outline in OpenSlide's level-0 pixels."""
    moved = shapely.transform(outline, lambda points: np.round(points - origin))
    geometry = shapely.geometry.mapping(moved)
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": "annotation", **properties}}


def write(
    path: Path, features: list[dict[str, Any]], name: str, origin: tuple[int, int], **notes: str
) -> None:
    document = {
        "type": "FeatureCollection",
        "slide": {"name": name, "origin": origin},
        **notes,
        "features": features,
    }
    with whole(path) as draft:
        draft.write_text(json.dumps(document))


def _annotation(feature: dict[str, Any]) -> Annotation:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    label = properties.get("classification")
    if isinstance(label, dict):
        label = label["name"] if "name" in label else ": ".join(label.get("names") or ())
    usable = feature["geometry"] and kind not in DETECTIONS
    return annotation(
        label, shapely.force_2d(shapely.geometry.shape(feature["geometry"])) if usable else None
    )
