"""Reads an annotation file of any format, within limits."""

from pathlib import Path

from shapely.errors import ShapelyError

from histotailor.cohort.annotations import masks, qupath, xml
from histotailor.cohort.annotations.shapes import Drawing
from histotailor.problems import Problems, refusal

SUFFIXES = (".geojson", ".json", ".xml")
MOST_BYTES = 300_000_000
MOST_VERTICES = 2_000_000
FAULTS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    SyntaxError,
    ShapelyError,
)


def read_drawing(path: Path, mask_values: dict[int, str | None]) -> Drawing:
    suffix = path.suffix.lower()
    kind = (
        "ASAP or ImageScope XML" if suffix == ".xml" else "QuPath GeoJSON" if suffix in SUFFIXES else "a mask"
    )
    try:
        if suffix in masks.SUFFIXES:
            return masks.read(path, mask_values)
        data = path.read_bytes() if path.stat().st_size <= MOST_BYTES else None
        # Counted before anything is built, since each takes some hundred bytes of memory.
        if data is None or data.count(b"<" if suffix == ".xml" else b"[") > MOST_VERTICES:
            cause = f"is over the limit of {MOST_VERTICES:,} vertices or {MOST_BYTES // 10**6} MB"
            raise refusal(path, cause, "Export the annotations without detections, or simplify them.")
        return xml.read(data) if suffix == ".xml" else qupath.read(data)
    except FAULTS as error:
        cause = f"cannot be read as {kind} ({type(error).__name__}: {error})"
        raise refusal(path, cause, "Export it again.") from None


def read_annotations(
    path: Path, problems: Problems, mask_values: dict[int, str | None] | None = None
) -> Drawing:
    """The areas and points that have a class. What is left out is noted."""
    drawing = read_drawing(path, mask_values or {})
    drawn = [own for own in drawing.annotations if not qupath.is_prediction(own.label)]
    if unconfirmed := len(drawing.annotations) - len(drawn):
        cause = f"{unconfirmed} predictions are not confirmed, and give no label"
        problems.note(path, cause, "To confirm one, give it a plain class in QuPath.")
    kept = [own for own in drawn if own.label and not own.outline.is_empty]
    if left_out := len(drawn) - len(kept):
        cause = f"{left_out} of {len(drawing.annotations)} objects give no label"
        problems.note(path, cause, "Only areas and points with a class do, and no detections.")
    return drawing._replace(annotations=kept)
