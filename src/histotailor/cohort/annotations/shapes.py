"""What every format is read into."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import shapely

# What a file's coordinates count from.
FRAMES = BOUNDS, SLIDE, HALO = "bounds", "slide", "halo"
FARTHEST_PX = 1e9
ELLIPSE_VERTICES = 128


class UnreadableError(ValueError):
    """Why a file cannot be read, in words for its user."""

    def __init__(self, cause: str, fix: str = "Correct it, or export it again.") -> None:
        super().__init__(cause)
        self.fix = fix


class Annotation(NamedTuple):
    label: str  # empty if it has no class
    outline: shapely.Geometry  # a valid area, or points; empty if it is neither


class Drawing(NamedTuple):
    annotations: list[Annotation]
    frame: str  # one of FRAMES, or a mask's size, such as 800x600
    mpp: float = float("nan")  # the pixel size that it was drawn at, if the file states it
    slide: str = ""  # the name of the slide that it was drawn on, if the file states it


@contextmanager
def error_context(place: str, label: str = "") -> Iterator[None]:
    """Puts the object's place and label before the cause of an UnreadableError raised within.

    Such a cause is therefore written without a subject, as in "has no geometry".
    """
    try:
        yield
    except UnreadableError as error:
        subject = f"{place} ({quoted(label)})" if label else place
        raise UnreadableError(f"{subject} {error}", error.fix) from None


def quoted(text: str) -> str:
    """A file's own text, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def annotation(label: str | None, outline: shapely.Geometry | None) -> Annotation:
    name = " ".join(unicodedata.normalize("NFC", label or "").split())
    if outline is None:
        return Annotation(name, shapely.Polygon())
    if shapely.get_dimensions(outline) == 0:
        return Annotation(name, outline)
    parts = shapely.get_parts(shapely.make_valid(outline, method="structure", keep_collapsed=False))
    return Annotation(name, shapely.union_all(parts[shapely.area(parts) > 0]))


def polygon(points: np.ndarray) -> shapely.Geometry | None:
    return shapely.Polygon(points) if len(points) > 2 else None


def ellipse(centre: np.ndarray, radii: np.ndarray) -> shapely.Geometry:
    """`radii` [2, 2] has a row for each semi-axis, so the ellipse may be turned."""
    turns = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
    return shapely.Polygon(centre + np.c_[np.cos(turns), np.sin(turns)] @ radii)


def without_smaller(outline: shapely.Geometry, holes: np.ndarray) -> shapely.Geometry:
    """Cuts the holes out of an area, except any larger than it: the area is an island in such a hole."""
    holes = holes[(shapely.area(holes) < outline.area) & shapely.intersects(outline, holes)]
    return outline.difference(shapely.union_all(holes)) if len(holes) else outline
