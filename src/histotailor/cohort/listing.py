"""What the user's folders and tables list, before any image is opened.

A `path` is a file's name in the study, and a `location` is where it lies, from the folder or table that
lists it. They differ only for absolute paths, so that moving such a file does not rename it.
"""

import filecmp
import io
import math
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import shapely
from PIL import Image

from histotailor.cohort.annotations import masks
from histotailor.cohort.annotations.files import SUFFIXES, read_annotations, read_drawing
from histotailor.cohort.files import IMAGE_SUFFIXES, find
from histotailor.cohort.finder import SlideFinder
from histotailor.cohort.names import caseless
from histotailor.cohort.tables import read_table
from histotailor.problems import Problems, refusal
from histotailor.slides import formats

ABOUT_PATIENT = ("patient", "site", "split")
FILE = {
    "path": "",
    "location": "",
    "is_slide": True,
    "mpp": math.nan,
    "where": "",
    "extra": "{}",
    "exclude": "",
}
FILE |= dict.fromkeys(ABOUT_PATIENT, "")
# `mask` is a user's own tissue mask, as PNG or as WKB in `mask_frame`. `frame` is that of its annotations.
SLIDE = {**FILE, "ihc": "", "frame": "", "mask": b"", "mask_frame": ""}
# A mark labels part of a file: an outline, the tile at x and y, or a whole tile image.
MARK = {**FILE, "label": "", "reader": "", "x": math.nan, "y": math.nan}
MARK |= {"outline": b"", "frame": "", "drawn_mpp": math.nan}
NO = ("", "no", "n", "false", "0")
MASK_ENDING = r"(?i)[ _.-](masks?|labels?)$"


def frame(rows: list[dict[str, Any]], defaults: dict[str, Any]) -> pd.DataFrame:
    types = {name: object if isinstance(value, bytes) else type(value) for name, value in defaults.items()}
    return pd.DataFrame([defaults | row for row in rows], columns=list(defaults)).astype(types)


def list_slides(listed: Path, problems: Problems) -> pd.DataFrame:
    rows: list[dict[str, Any]]
    if listed.is_dir():
        rows = [
            {"path": path, "location": path, "where": str(listed / path)}
            for path in _slides_in(listed, problems)
        ]
    elif listed.suffix.lower() in (*formats.SLIDE_SUFFIXES, *formats.PLAIN):
        raise refusal("cohort.slides", f"{listed} is one slide", "Give its folder, or a table of slides.")
    else:
        optional = (*ABOUT_PATIENT, "mpp", "ihc", "mask", "frame", "exclude")
        rows = _located(read_table(listed, ("path",), optional, problems))
        for row in rows:
            name, row["mask"], row["frame"] = row["mask"], b"", caseless(row["frame"])
            if row["frame"] not in ("", "bounds", "slide"):
                problems.block(row["where"], f"unknown frame '{row['frame']}'", "Write bounds or slide.")
            if name and not row["exclude"]:
                with problems.gathering():
                    row["mask"], row["mask_frame"] = _own_mask(listed.parent / name)
    if not rows:
        fix = f"Slides end in {', '.join(formats.OPENSLIDE)}. Tile images belong in cohort.labels."
        raise refusal("cohort.slides", f"there are no slides in {listed}", fix)
    return frame(rows, SLIDE)


def _slides_in(folder: Path, problems: Problems) -> list[str]:
    """One file for each slide. Plain images count only alone: beside slides they are previews or labels."""
    found = find(folder, (*formats.SLIDE_SUFFIXES, *formats.PLAIN))
    slides = [path for path in found if not path.lower().endswith(formats.PLAIN)]
    if slides and len(slides) < len(found):
        cause = f"{len(found) - len(slides)} plain images beside the slides are not taken for slides"
        problems.note("cohort.slides", cause, "To use them, list them in a table.")
    return [
        path
        for path in slides or found
        if not path.lower().endswith(".dcm") or formats.parts(folder / path)[0] == folder / path
    ]


def _own_mask(path: Path) -> tuple[bytes, str]:
    if path.suffix.lower() in SUFFIXES:
        drawing = read_drawing(path, {})
        area = shapely.union_all([own.outline for own in drawing.annotations if own.outline.area])
        if area.is_empty:
            raise refusal(path, "outlines no tissue", "Draw the tissue, or exclude the slide.")
        return area.wkb, drawing.frame
    try:
        image = Image.fromarray(masks.values_of(path) > 0)
    except (OSError, ValueError) as error:
        raise refusal(
            path, f"cannot be read as a mask ({error})", "Give a PNG, or an annotation file."
        ) from None
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue(), f"{image.width}x{image.height}"


def list_labels(
    listed: Path, slides: pd.DataFrame, mask_values: dict[int, str | None], problems: Problems
) -> pd.DataFrame:
    finder = SlideFinder(slides)
    if listed.is_file():
        rows = _table_marks(listed, finder, problems)
    elif len(slides) and (files := _annotation_files(listed, finder, bool(mask_values))):
        rows = _annotation_marks(listed, files, finder, mask_values, problems)
    else:
        rows = _class_folder_marks(listed, finder)
        unread = find(listed, (*SUFFIXES, ".qpdata", ".ndpa", ".csv", ".tsv", ".xlsx", *masks.SUFFIXES))
        if not rows and unread and not finder.is_slide(unread[0]):
            fix = "Annotations need cohort.slides, masks cohort.mask_values, and a table its own path."
            raise refusal(listed / unread[0], "cannot be used as labels from a folder", fix)
    return frame(rows, MARK)


def _located(table: pd.DataFrame) -> list[dict[str, Any]]:
    reasons = table.exclude.mask(table.exclude.str.lower().isin(NO), "")
    rows = table.assign(location=table.path, exclude=reasons).to_dict("records")
    absolute = [row for row in rows if PurePosixPath(row["path"]).is_absolute()]
    locations = defaultdict(set)
    for row in absolute:
        locations[PurePosixPath(row["path"]).name].add(row["path"])
    for row in absolute:
        name = PurePosixPath(row["path"]).name
        if len(locations[name]) == 1:
            row["path"] = name
    return rows


def _table_marks(listed: Path, finder: SlideFinder, problems: Problems) -> list[dict[str, Any]]:
    rows = _located(
        read_table(
            listed, ("path", "label"), (*ABOUT_PATIENT, "x", "y", "mpp", "reader", "exclude"), problems
        )
    )
    usable = []
    for row in rows:
        with problems.gathering():
            slide = finder.find(row["location"], row["where"])
            row.update(is_slide=slide is not None, path=slide or row["path"])
            if slide and row["label"] and (math.isnan(row["x"]) or math.isnan(row["y"])):
                fix = "Give the tile's top left corner, in level-0 pixels."
                raise refusal(row["where"], "labels a slide but lacks x or y", fix)
            if not slide and not row["path"].lower().endswith(IMAGE_SUFFIXES):
                cause = f"'{row['path']}' is neither a tile image nor a slide of cohort.slides"
                raise refusal(row["where"], cause, "Correct the path, or add the slide.")
            usable.append(row)
    return usable


def _named_slide(file: str) -> str:
    name = file.rsplit(".", 1)[0]
    return re.sub(MASK_ENDING, "", name) if file.lower().endswith(masks.SUFFIXES) else name


def _annotation_files(listed: Path, finder: SlideFinder, with_masks: bool) -> list[str]:
    files = find(listed, (*SUFFIXES, *masks.SUFFIXES) if with_masks else SUFFIXES)
    return [file for file in files if not finder.is_slide(file)]  # the folder may hold the slides too


def _annotation_marks(
    listed: Path,
    files: list[str],
    finder: SlideFinder,
    mask_values: dict[int, str | None],
    problems: Problems,
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    unmatched = []
    finder.ignore_common_folder(files)
    for file in files:
        where, name = listed / file, _named_slide(file)
        with problems.gathering():
            if not (slide := finder.find(name, where)):
                unmatched.append(where)
                continue
            drawing = read_annotations(where, problems, mask_values)
            if drawing.slide and not finder.is_named(slide, drawing.slide):
                raise refusal(
                    where, f"was drawn on {drawing.slide}, not on {slide}", "Name it after its own slide."
                )
            about = {
                "path": slide,
                "where": str(where),
                "reader": finder.reader(name),
                "frame": drawing.frame,
            }
            rows += [
                about | {"label": label, "outline": outline.wkb, "drawn_mpp": drawing.mpp}
                for label, outline in drawing.annotations
            ]
    report = problems.block if len(unmatched) == len(files) else problems.note
    for where in unmatched:
        report(where, "matches no slide", "Name an annotation file after its slide.")
    return rows


def _class_folder_marks(listed: Path, finder: SlideFinder) -> list[dict[str, Any]]:
    """An image takes the name of its top folder, or of the next if the top ones are readers'."""
    paths = [
        path for path in find(listed, IMAGE_SUFFIXES) if not finder.find(_named_slide(path), listed / path)
    ]
    depth = int(_are_readers(listed, paths))
    return [
        {
            "path": path,
            "location": path,
            "is_slide": False,
            "reader": path.split("/")[0] * depth,
            "label": path.split("/")[depth].strip() if "/" in path else "",
            "where": str(listed / path),
        }
        for path in paths
    ]


def _are_readers(listed: Path, paths: list[str]) -> bool:
    """Whether the top folders hold class folders of the same images."""
    if not all(path.count("/") > 1 for path in paths):
        return False
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2]].append(path)
    pairs = [same[:2] for same in by_name.values() if len({path.partition("/")[0] for path in same[:2]}) > 1][
        :20
    ]
    return 2 * sum(filecmp.cmp(listed / a, listed / b, shallow=False) for a, b in pairs) > len(pairs)
