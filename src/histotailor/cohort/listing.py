"""What the user's folders and tables list, before any image is opened.

A `path` is a file's name in the study, and a `location` is where it lies, from the folder or table that
lists it. They differ only for absolute paths, so that moving such a file does not rename it.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import shapely
from PIL import Image

from histotailor.cohort.annotations import masks
from histotailor.cohort.annotations.files import (
    SUFFIXES,
    UNREADABLE,
    read_annotations,
    read_drawing,
    without_suffix,
)
from histotailor.cohort.class_folders import class_folder_marks, without_splits
from histotailor.cohort.files import IMAGE_SUFFIXES
from histotailor.cohort.finder import SlideFinder
from histotailor.cohort.inventory import MASK_ENDING, TABLE_SUFFIXES, Inventory, without_masks
from histotailor.cohort.names import caseless, is_missing, name_key, split_named
from histotailor.cohort.settings import CohortSettings
from histotailor.cohort.tables import read_table
from histotailor.problems import InputError, Problems, refusal, some_of
from histotailor.slides import formats

ANY_SLIDE = (*formats.SLIDE_SUFFIXES, *formats.PLAIN)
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


def typed_table(rows: list[dict[str, Any]], defaults: dict[str, Any]) -> pd.DataFrame:
    types = {name: object if isinstance(value, bytes) else type(value) for name, value in defaults.items()}
    return pd.DataFrame([defaults | row for row in rows], columns=list(defaults)).astype(types)


def list_slides(listed: Path, inventory: Inventory, problems: Problems) -> pd.DataFrame:
    """A row for each slide in a folder or table. `fault` says why a table's row cannot be used, if so."""
    rows: list[dict[str, Any]]
    if listed.is_dir():
        rows = _slides_in(listed, inventory)
    elif listed.suffix.lower() in ANY_SLIDE:
        raise refusal("cohort.slides", f"{listed} is one slide", "Give its folder, or a table of slides.")
    else:
        optional = (*ABOUT_PATIENT, "mpp", "ihc", "mask", "frame", "exclude")
        rows = read_table(listed, ("path",), optional, problems).to_dict("records")
        _locate(listed, rows, ANY_SLIDE, inventory, problems)
        inventory.use(
            listed.parent, [listed.name, *(row[key] for row in rows for key in ("ihc", "mask") if row[key])]
        )
        for row in rows:
            name, row["mask"], row["frame"] = row["mask"], b"", caseless(row["frame"])
            if row["frame"] not in ("", "bounds", "slide"):
                problems.block(row["where"], f"unknown frame '{row['frame']}'", "Write bounds or slide.")
            if name and not row["exclude"]:
                with _recording_fault(row, problems):
                    row["mask"], row["mask_frame"] = _read_tissue_mask(listed.parent / name)
    if not rows:
        fix = f"Slides end in {', '.join(formats.OPENSLIDE)}. Tile images belong in cohort.labels."
        raise refusal("cohort.slides", f"there are no slides in {listed}", fix)
    return typed_table(rows, SLIDE | {"fault": ""})


def _slides_in(folder: Path, inventory: Inventory) -> list[dict[str, Any]]:
    """A row for each slide. Beside real slides, plain images are previews or labels, and are left out."""
    files = without_masks(inventory.find(folder, ANY_SLIDE))
    paths = [path for path in files if not path.lower().endswith(formats.PLAIN)] or files
    parts = {path: formats.parts(folder / path) for path in paths}
    inventory.use(folder, (part.relative_to(folder) for group in parts.values() for part in group))
    paths = [path for path in paths if parts[path][0] == folder / path]
    splits = [split for split, _ in without_splits(paths)]
    has_several_splits = len({split_named(split) for split in splits if split}) > 1
    return [
        {"path": path, "location": path, "where": str(folder / path), "split": split * has_several_splits}
        for path, split in zip(paths, splits, strict=True)
    ]


@contextmanager
def _recording_fault(row: dict[str, Any], problems: Problems) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.extend(error.problems)
        row["fault"] = error.problems[0].cause


def _read_tissue_mask(path: Path) -> tuple[bytes, str]:
    if path.name.lower().endswith((*SUFFIXES, *UNREADABLE)):
        drawing = read_drawing(path, {})
        area = shapely.union_all(
            [annotation.outline for annotation in drawing.annotations if annotation.outline.area]
        )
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
    listed: Path, slides: pd.DataFrame, settings: CohortSettings, inventory: Inventory, problems: Problems
) -> pd.DataFrame:
    finder = SlideFinder(slides)
    if listed.is_file():
        return typed_table(_table_marks(listed, finder, settings, inventory, problems), MARK)

    def beside_slides(suffixes: tuple[str, ...]) -> list[str]:
        return [file for file in inventory.find(listed, suffixes) if not finder.is_slide(file)]

    suffixes = (*SUFFIXES, *masks.SUFFIXES) if settings.mask_values else SUFFIXES
    files = beside_slides(suffixes) if len(slides) else []
    finder.ignore_common_folder(files)
    images = [
        path
        for path in without_masks(beside_slides(IMAGE_SUFFIXES))
        if not finder.could_be(_slide_name_of(path))
    ]
    # A stray JSON file among class folders does not make them annotations.
    if files and (
        settings.mask_values or not images or any(finder.could_be(_slide_name_of(file)) for file in files)
    ):
        inventory.use(listed, files)
        return typed_table(_annotation_marks(listed, files, finder, settings.mask_values, problems), MARK)
    if not images and (unread := beside_slides((*SUFFIXES, *UNREADABLE, *TABLE_SUFFIXES, *masks.SUFFIXES))):
        fix = "Annotations need cohort.slides, masks cohort.mask_values, and a table its own path."
        fix = UNREADABLE.get(PurePosixPath(unread[0]).suffix.lower(), fix)
        raise refusal(listed / unread[0], "cannot be used as labels from a folder", fix)
    inventory.use(listed, images)
    return typed_table(class_folder_marks(listed, images, settings.named_classes), MARK)


def _locate(
    table: Path,
    rows: list[dict[str, Any]],
    suffixes: tuple[str, ...],
    inventory: Inventory,
    problems: Problems,
) -> None:
    """Gives each of a table's rows its file's `location` and `path`."""
    usable_rows = [row for row in rows if not row["fault"]]
    candidates = inventory.candidate_paths(table.parent, [row["path"] for row in usable_rows], suffixes)
    nothing = "no slide" if suffixes == ANY_SLIDE else "neither a tile image nor a slide of cohort.slides"
    for row, files in zip(usable_rows, candidates, strict=True):
        if len(files) == 1:
            row["path"] = files[0]
        elif not row["exclude"]:
            row["fault"] = f"'{row['path']}' " + (
                f"could mean {some_of(files)}" if files else f"is {nothing}"
            )
            fix = "Write its path from the table's folder."
            problems.block(row["where"], row["fault"], fix)
    inventory.use(table.parent, (row["path"] for row in usable_rows))
    absolute_by_name = defaultdict(set)
    for row in rows:
        row["location"] = row["path"]
        if PurePosixPath(row["path"]).is_absolute():
            absolute_by_name[PurePosixPath(row["path"]).name].add(row["path"])
    for row in rows:
        if absolute_by_name.get(name := PurePosixPath(row["path"]).name) == {row["path"]}:
            row["path"] = name


def _table_marks(
    listed: Path, finder: SlideFinder, settings: CohortSettings, inventory: Inventory, problems: Problems
) -> list[dict[str, Any]]:
    optional = (*ABOUT_PATIENT, "x", "y", "mpp", "reader", "exclude")
    rows = read_table(listed, ("path", "label"), optional, problems).query("fault == ''").to_dict("records")
    inventory.use(listed.parent, [listed.name])
    classes = set(map(name_key, settings.named_classes))
    if blanks := [
        row
        for row in rows
        if row["label"] and is_missing(row["label"]) and name_key(row["label"]) not in classes
    ]:
        cause = f"'{blanks[0]['label']}' is read as no label, in {len(blanks):,} of its rows"
        problems.note(listed, cause, "If it is a class, name it in cohort.classes.")
    for row in blanks:
        row["label"] = ""
    for row in rows:
        with _recording_fault(row, problems):
            slide = finder.find(row["path"], row["where"])
            row.update(is_slide=slide is not None, location=row["path"], path=slide or row["path"])
            if slide and row["label"] and (math.isnan(row["x"]) or math.isnan(row["y"])):
                fix = "Give the tile's top left corner, in level-0 pixels."
                raise refusal(row["where"], "labels a slide but lacks x or y", fix)
    _locate(
        listed, [row for row in rows if row.get("is_slide") is False], IMAGE_SUFFIXES, inventory, problems
    )
    return [row for row in rows if not row["fault"]]


def _slide_name_of(file: str) -> str:
    if file.lower().endswith(SUFFIXES):
        return without_suffix(file)
    name = file.rsplit(".", 1)[0]
    return MASK_ENDING.sub("", name) if file.lower().endswith(masks.SUFFIXES) else name


def _annotation_marks(
    listed: Path,
    files: list[str],
    finder: SlideFinder,
    mask_values: dict[int, str | None],
    problems: Problems,
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    unmatched = []
    for file in files:
        where, name = listed / file, _slide_name_of(file)
        with problems.gathering():
            if not (slide := finder.find(name, where)):
                unmatched.append(where)
                continue
            drawing = read_annotations(where, problems, mask_values)
            if drawing.slide and not finder.is_named(slide, drawing.slide):
                raise refusal(
                    where, f"was drawn on {drawing.slide}, not on {slide}", "Name it after its own slide."
                )
            common_fields = {
                "path": slide,
                "where": str(where),
                "reader": finder.reader(name),
                "frame": drawing.frame,
            }
            rows += [
                common_fields | {"label": label, "outline": outline.wkb, "drawn_mpp": drawing.mpp}
                for label, outline in drawing.annotations
            ]
    report = problems.block if len(unmatched) == len(files) else problems.note
    for where in unmatched:
        report(where, "matches no slide", "Name an annotation file after its slide.")
    return rows
