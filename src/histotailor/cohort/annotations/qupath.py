"""Writes GeoJSON as QuPath imports it, and tells our predictions from a person's labels."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from histotailor.store import atomic_path

# A prediction has the class "CLASS: predicted". A class, unlike a name, outlives splitting and merging.
PREDICTED = "predicted"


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
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(document))
