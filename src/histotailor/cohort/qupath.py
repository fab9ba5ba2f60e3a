"""Annotations as QuPath exports them in GeoJSON."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.errors import ShapelyError

from histotailor.problems import Problems, refusal

SUFFIXES = (".geojson", ".json")
DETECTIONS = ("detection", "cell", "PathDetectionObject", "PathCellObject")


class Annotation(NamedTuple):
    label: str
    outline: shapely.Geometry  # valid, in pixels from the corner of the slide's bounds


def read_annotations(path: Path, problems: Problems) -> list[Annotation]:
    """The classified areas in a file. What is left out is noted."""
    try:
        features = _features(json.loads(path.read_bytes()))
        parsed = [annotation for feature in features if (annotation := _annotation(feature))]
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        ShapelyError,
    ) as error:
        cause = f"cannot be read as QuPath GeoJSON ({type(error).__name__}: {error})"
        raise refusal(path, cause, "Export it again with File > Export objects as GeoJSON.") from None
    if left_out := len(features) - len(parsed):
        cause = f"{left_out} of {len(features)} objects give no label"
        problems.note(path, cause, "Only annotations with a class and an area do.")
    return parsed


def _features(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return document
    return [document] if document.get("type") == "Feature" else document["features"]


def _annotation(feature: dict[str, Any]) -> Annotation | None:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    label = properties.get("classification") or ""
    if isinstance(label, dict):
        label = label.get("name") or ": ".join(label.get("names") or ())
    label = " ".join(str(label).split())
    if not feature["geometry"] or not label or kind in DETECTIONS:
        return None
    outline = shapely.geometry.shape(feature["geometry"])
    if not np.isfinite(shapely.get_coordinates(outline)).all():
        raise ValueError(f"an outline of '{label}' has a coordinate that is not finite")
    outline = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    return Annotation(label, outline) if outline.area else None
