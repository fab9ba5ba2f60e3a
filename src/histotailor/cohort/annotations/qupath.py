"""GeoJSON, as old and new QuPath export it."""

import json
from typing import Any

import shapely

from histotailor.cohort.annotations.shapes import BOUNDS, Annotation, Drawing, annotation

DETECTIONS = ("detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject")


def read(data: bytes) -> Drawing:
    document = json.loads(data)
    if isinstance(document, dict):
        document = [document] if document.get("type") == "Feature" else document["features"]
    return Drawing([_annotation(feature) for feature in document], BOUNDS)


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
