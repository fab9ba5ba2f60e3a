"""Reads GeoJSON's objects and their classes, as QuPath and the Digital Slide Archive write them."""

import ast
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import shapely

from histotailor.cohort.annotations import geometries
from histotailor.cohort.annotations.shapes import (
    BOUNDS,
    SLIDE,
    Annotation,
    Drawing,
    UnreadableError,
    annotation,
    error_context,
    quoted,
)

DETECTIONS = ("detection", "cell", "tile", "pathdetectionobject", "pathcellobject", "pathtileobject")
CHILDREN = ("childObjects", "children")
# The first that holds a class counts. The last two are the Digital Slide Archive's.
CLASS_PROPERTIES = ("classification", "label", "group")
# What a missing classification becomes when a table's column is saved as text.
MISSING = ("null", "None", "nan", "NaN")
LONGEST_PRINTED = 10_000  # characters of a printed dict, which takes far more memory to parse than JSON


def read(data: bytes) -> Drawing:
    """Our own files and export script record the slide's name, and the origin that coordinates count from."""
    try:
        document = _parse(data)
        annotations = [_annotation(place, feature) for place, feature in _features(document)]
    except RecursionError:
        raise UnreadableError("it is nested over the limit of about 1,000 deep") from None
    slide = document.get("slide") if isinstance(document, dict) else None
    if not isinstance(slide, dict) or "origin" not in slide:
        return Drawing(annotations, BOUNDS)
    with error_context("its slide's origin"):
        origin = geometries.positions([slide["origin"]])[0]
    moved = [annotation(label, shapely.transform(outline, origin.__add__)) for label, outline in annotations]
    return Drawing(moved, SLIDE, slide=str(slide.get("name") or ""))


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableError(f"line {line} is not UTF-8 text", "Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        if not (rest := error.doc[error.pos : error.pos + 100].strip()):
            raise UnreadableError("it is cut short", "Copy or export it again.") from None
        cause = f"it is not valid JSON at line {error.lineno}, column {error.colno}: {quoted(rest)}"
        raise UnreadableError(cause) from None


def _features(document: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each feature with words that locate it, such as "object 3", and then its children."""
    for number, member in enumerate(_members(document), 1):
        yield from _with_descendants(f"object {number}", member)


def _members(document: Any) -> list[Any]:
    """The outermost objects, whichever way they are wrapped."""
    if isinstance(document, list):
        return [
            member
            for part in document
            for member in (_members(part) if isinstance(part, dict) and "features" in part else [part])
        ]
    if not isinstance(document, dict):
        raise UnreadableError("it is JSON, but not GeoJSON", "Export it as GeoJSON, or move it away.")
    if "features" not in document:
        return [document.get("root", document)]  # QuPath writes a whole hierarchy under "root"
    features = document["features"]
    if not isinstance(features, list | dict):
        raise UnreadableError("its features are not a list")
    return [features] if isinstance(features, dict) else features  # MATLAB and R unwrap a list of one


def _with_descendants(place: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    with error_context(place):
        if not isinstance(feature, dict):
            raise UnreadableError("is not a GeoJSON feature")
        if "coordinates" in feature or "geometries" in feature:
            feature = {"geometry": feature, "properties": feature.get("properties")}
        properties = _decoded(feature.get("properties")) or {}
        if not isinstance(properties, dict):
            raise UnreadableError("has properties that are not names with values")
        lists = (holder.get(key) for holder in (properties, feature) for key in CHILDREN)
        children = _decoded(next(filter(None, lists), None)) or []
        if not isinstance(children, list):
            raise UnreadableError("has child objects that are not a list")
    if _object_type(feature, properties) not in ("root", "pathrootobject"):
        yield place, feature | {"properties": properties}
    for number, child in enumerate(children, 1):
        yield from _with_descendants(f"child {number} of {place}", child)


def _object_type(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    """The object's type, which different versions of QuPath keep under different keys."""
    return str(properties.get("objectType") or properties.get("object_type") or feature.get("id")).lower()


def _annotation(place: str, feature: dict[str, Any]) -> Annotation:
    properties = feature["properties"]
    with error_context(place):
        label = _class_of(properties)
    with error_context(place, label):
        if "geometry" not in feature:
            raise UnreadableError(
                "has no geometry, so it is not a GeoJSON feature",
                "Export the annotations as GeoJSON, not in their program's own JSON.",
            )
        if not feature["geometry"] or _object_type(feature, properties) in DETECTIONS:
            return annotation(label, None)
        outline = geometries.read(feature["geometry"])
        if properties.get("type") in ("ellipse", "circle"):
            outline = geometries.inscribed_ellipse(outline)
        return annotation(label, outline)


def _class_of(properties: dict[str, Any]) -> str:
    names = (_class_name(_decoded(properties.get(key), key == "classification")) for key in CLASS_PROPERTIES)
    return next(filter(None, names), "")


def _class_name(value: Any) -> str:
    """A derived class is a list of names, which QuPath shows as "Tumor: Positive"."""
    if isinstance(value, dict):
        names = (_class_name(_decoded(value.get(key), False)) for key in ("name", "names", "value"))
        return next(filter(None, names), "")
    if isinstance(value, list):
        return ": ".join(filter(None, map(_class_name, value)))
    if isinstance(value, float):  # a table's column of whole numbers becomes floats if it has a gap
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def _decoded(value: Any, may_be_missing: bool = True) -> Any:
    """GeoPandas and QGIS save a nested property as its JSON text, and pandas as a printed dict."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if may_be_missing and text in MISSING:
        return None
    if not text.startswith(("{", "[", '"')):
        return value
    with suppress(json.JSONDecodeError):
        return _decoded(json.loads(text), may_be_missing)
    if len(text) <= LONGEST_PRINTED:
        with suppress(SyntaxError, ValueError, TypeError, MemoryError):
            if isinstance(printed := ast.literal_eval(text), dict | list):
                return printed
    if text.startswith("{"):
        raise UnreadableError(f"has a property saved as broken JSON text: {quoted(text)}")
    return value  # a name such as [Ignore]
