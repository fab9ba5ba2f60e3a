"""Reads an annotation file of any format."""

from pathlib import Path

from shapely.errors import ShapelyError

from histotailor.cohort.annotations import asap, geojson, layers, masks, qupath, unpacking, xml
from histotailor.cohort.annotations.shapes import Drawing, UnreadableError
from histotailor.cohort.annotations.suffixes import SUFFIXES, UNREADABLE, XML, without_suffix
from histotailor.problems import Problems, refusal

__all__ = ["SUFFIXES", "UNREADABLE", "read_annotations", "read_drawing", "without_suffix"]

# What libraries raise on a damaged file. Their words would mean nothing to its user.
FAULTS = (ValueError, LookupError, TypeError, SyntaxError, ShapelyError)


def read_drawing(path: Path, mask_values: dict[int, str | None]) -> Drawing:
    """Every object of a file, whether or not it gives a label."""
    suffix = path.suffix.lower()
    if suffix in UNREADABLE:
        raise refusal(path, "is in a program's own format, which cannot be read", UNREADABLE[suffix])
    kind = "a mask" if suffix in masks.SUFFIXES else "annotations"
    try:
        if suffix in masks.SUFFIXES:
            return masks.read(path, mask_values)
        name, data = unpacking.contents(path)
        return _read_xml(data) if name.endswith(XML) else geojson.read(data)
    except UnreadableError as error:
        raise refusal(path, f"cannot be read as {kind}: {error}", error.fix) from None
    except (OSError, *FAULTS) as error:
        if isinstance(error, OSError) and error.strerror:
            raise refusal(path, f"cannot be read ({error.strerror})", "Check its path and rights.") from None
        raise refusal(path, f"cannot be read as {kind}: it is damaged", "Export it again.") from None


def read_annotations(
    path: Path, problems: Problems, mask_values: dict[int, str | None] | None = None
) -> Drawing:
    """The areas and points that have a class. What is left out is noted."""
    drawing = read_drawing(path, mask_values or {})
    drawn = [annotation for annotation in drawing.annotations if not qupath.is_prediction(annotation.label)]
    if unconfirmed := len(drawing.annotations) - len(drawn):
        cause = f"{unconfirmed} predictions are not confirmed, and give no label"
        problems.note(path, cause, "To confirm one, give it a plain class in QuPath.")
    outlined = [annotation for annotation in drawn if not annotation.outline.is_empty]
    kept = [annotation for annotation in outlined if annotation.label]
    if left_out := len(drawn) - len(kept):
        reasons = {
            "no class": len(outlined) - len(kept),
            "a detection, a line, an empty outline or a hole in nothing": len(drawn) - len(outlined),
        }
        counts = "; ".join(f"{reason}: {count}" for reason, count in reasons.items() if count)
        cause = f"{left_out} of {len(drawing.annotations)} objects give no label ({counts})"
        problems.note(path, cause, "Only areas and points do, with a class or in a named group or layer.")
    if not drawing.annotations:
        problems.note(path, "holds no annotations", "If its slide has some, export them again.")
    return drawing._replace(annotations=kept)


def _read_xml(data: bytes) -> Drawing:
    root = xml.parse(data)
    if root.tag == "ASAP_Annotations":
        return asap.read(root)
    if root.tag == "Annotations":
        return layers.read(root)
    cause = f"its root is <{root.tag}>, so it is not from ASAP, ImageScope or HALO"
    raise UnreadableError(cause, "Convert it to GeoJSON, or move it away.")
