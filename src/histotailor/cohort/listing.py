"""What the user's folders and tables list, before any image is opened.

A `path` is a file's name in the study, and a `location` is where it lies, from the folder or table that
lists it. They differ only for absolute paths, so that moving such a file does not rename it.
"""

import math
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from histotailor.cohort import qupath
from histotailor.cohort.files import IMAGE_SUFFIXES, SLIDE_SUFFIXES, find
from histotailor.cohort.names import caseless
from histotailor.cohort.tables import read_table
from histotailor.problems import Problems, refusal

ABOUT_PATIENT = ("patient", "site", "split")
FILE = {"path": "", "location": "", "is_slide": True, "mpp": math.nan, "where": "", "ihc": "", "extra": "{}"}
FILE |= dict.fromkeys(ABOUT_PATIENT, "")
# A mark labels part of a file: an outline, the tile at x and y, or a whole tile image.
MARK = {**FILE, "label": "", "x": math.nan, "y": math.nan, "outline": b""}


def frame(rows: list[dict[str, Any]], defaults: dict[str, Any]) -> pd.DataFrame:
    types = {name: object if isinstance(value, bytes) else type(value) for name, value in defaults.items()}
    return pd.DataFrame([defaults | row for row in rows], columns=list(defaults)).astype(types)


def list_slides(listed: Path) -> pd.DataFrame:
    if listed.is_dir():
        rows = [
            {"path": path, "location": path, "where": str(listed / path)}
            for path in find(listed, SLIDE_SUFFIXES)
        ]
    elif listed.suffix.lower() in SLIDE_SUFFIXES:
        raise refusal("cohort.slides", f"{listed} is one slide", "Give its folder, or a table of slides.")
    else:
        rows = _located(read_table(listed, ("path",), (*ABOUT_PATIENT, "mpp", "ihc")))
    if not rows:
        fix = f"Slides end in {', '.join(SLIDE_SUFFIXES)}. Tile images belong in cohort.labels."
        raise refusal("cohort.slides", f"there are no slides in {listed}", fix)
    return frame(rows, FILE)


def list_labels(listed: Path, slides: pd.DataFrame, problems: Problems) -> pd.DataFrame:
    finder = _SlideFinder(slides)
    if listed.is_file():
        rows = _table_marks(listed, finder, problems)
    elif len(slides) and (files := find(listed, qupath.SUFFIXES)):
        rows = _annotation_marks(listed, files, finder, problems)
    else:
        rows = _class_folder_marks(listed, finder)
        if not rows and (unread := find(listed, (*qupath.SUFFIXES, ".xml", ".qpdata", ".csv", ".tsv"))):
            fix = "Give QuPath GeoJSON together with cohort.slides, class folders, or a table's own path."
            raise refusal(listed / unread[0], "cannot be used as labels from a folder", fix)
    return frame(rows, MARK)


def _located(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows = table.assign(location=table.path).to_dict("records")
    absolute = [row for row in rows if PurePosixPath(row["path"]).is_absolute()]
    locations = defaultdict(set)
    for row in absolute:
        locations[PurePosixPath(row["path"]).name].add(row["path"])
    for row in absolute:
        name = PurePosixPath(row["path"]).name
        if len(locations[name]) == 1:
            row["path"] = name
    return rows


class _SlideFinder:
    """Finds a slide by the end of its path, in any case, with or without its suffix."""

    def __init__(self, slides: pd.DataFrame) -> None:
        self._exact = dict(zip(slides.location, slides.path, strict=True))
        self._whole: dict[str, set[str]] = defaultdict(set)
        self._ends: dict[str, set[str]] = defaultdict(set)
        for path, location in zip(slides.path, slides.location, strict=True):
            for form in (location, location.removesuffix(PurePosixPath(location).suffix)):
                self._whole[caseless(form)].add(path)
                for end in _ends(form):
                    self._ends[end].add(path)

    def find(self, name: str, where: str | Path) -> str | None:
        if name in self._exact:
            return self._exact[name]
        # One path must be the end of the other: case-2/he is not case-1/he.svs.
        longer = self._ends.get(caseless(name))
        matches = longer or next((self._whole[end] for end in _ends(name) if end in self._whole), set())
        if len(matches) > 1:
            cause = f"'{name}' could mean {' or '.join(sorted(matches)[:3])}"
            raise refusal(where, cause, "Name the slide by its whole path within cohort.slides.")
        return next(iter(matches), None)


def _ends(path: str) -> list[str]:
    """a/b/c, then b/c, then c."""
    parts = caseless(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _table_marks(listed: Path, finder: _SlideFinder, problems: Problems) -> list[dict[str, Any]]:
    rows = _located(read_table(listed, ("path", "label"), (*ABOUT_PATIENT, "x", "y", "mpp")))
    for row in rows:
        with problems.gathering():
            slide = finder.find(row["location"], row["where"])
            row.update(is_slide=slide is not None, path=slide or row["path"])
            if slide and row["label"] and (math.isnan(row["x"]) or math.isnan(row["y"])):
                fix = "Give the tile's top left corner, in level-0 pixels."
                problems.block(row["where"], "labels a slide but lacks x or y", fix)
            elif not slide and not row["path"].lower().endswith(IMAGE_SUFFIXES):
                cause = f"'{row['path']}' is neither a tile image nor a slide of cohort.slides"
                problems.block(row["where"], cause, "Correct the path, or add the slide.")
    return rows


def _annotation_marks(
    listed: Path, files: list[str], finder: _SlideFinder, problems: Problems
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    unmatched = []
    for file in files:
        where = listed / file
        with problems.gathering():
            if slide := finder.find(file.rsplit(".", 1)[0], where):
                for label, outline in qupath.read_annotations(where, problems):
                    rows.append({"path": slide, "label": label, "outline": outline.wkb, "where": str(where)})
            else:
                unmatched.append(where)
    report = problems.block if len(unmatched) == len(files) else problems.note
    for where in unmatched:
        report(where, "matches no slide", "Name an annotation file after its slide.")
    return rows


def _class_folder_marks(listed: Path, finder: _SlideFinder) -> list[dict[str, Any]]:
    """An image takes the name of its top folder. One outside any folder is unlabelled."""
    return [
        {
            "path": path,
            "location": path,
            "is_slide": False,
            "label": path.split("/")[0].strip() if "/" in path else "",
            "where": str(listed / path),
        }
        for path in find(listed, IMAGE_SUFFIXES)
        if not finder.find(path, listed / path)  # the folder may hold the slides too
    ]
