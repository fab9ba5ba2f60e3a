"""Turns the marks in label files into the cohort's labels: one spelling, one frame, and no contradiction."""

import json
import re
from difflib import get_close_matches

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort import frames
from histotailor.cohort.annotations.shapes import BOUNDS, FRAMES, without_smaller
from histotailor.cohort.names import caseless, name_key, respell
from histotailor.cohort.settings import UNFAMILIAR, CohortSettings
from histotailor.problems import Problems

FILE_KEY = ["path", "is_slide"]
# What cutting a file's tiles depends on, beside its content.
TILING_COLUMNS = ["mpp", "mask", "ihc_source", "ihc_mpp"]
MARK_COLUMNS = ["label", "reader", "x", "y", "outline", "frame"]


def labels_of(
    marks: pd.DataFrame, files: pd.DataFrame, settings: CohortSettings, problems: Problems
) -> pd.DataFrame:
    marks = marks.loc[
        (marks.label != "") & (marks.exclude == ""), [*FILE_KEY, *MARK_COLUMNS, "drawn_mpp", "where"]
    ]
    labels = marks.merge(files.rename(columns={"frame": "given_frame"}), on=FILE_KEY)
    labels["label"], labels["reader"] = _classes(labels, settings, problems), respell(labels.reader, caseless)
    # x and y beside a tile image say where it once came from.
    labels.loc[~labels.is_slide, ["x", "y"]] = np.nan
    labels = _with_placed_outlines(labels, settings, problems)

    for row in labels[(labels.x >= labels.width) | (labels.y >= labels.height)].itertuples():
        cause = f"has a label outside {row.path}, which is {row.width} × {row.height} px"
        problems.block(row.where, cause, "Give positions in that slide's level-0 pixels.")
    tile = [*FILE_KEY, "reader", "x", "y", "outline"]
    labels = labels.drop_duplicates([*tile, "label"])
    for row in labels[labels.duplicated(tile)].itertuples():
        fix = "Keep one, or name each one's reader."
        problems.block(row.where, f"labels a part of {row.path} that already has another label", fix)
    columns = [
        *FILE_KEY,
        *MARK_COLUMNS,
        "trust",
        "source",
        *TILING_COLUMNS,
        "synthetic",
        "patient",
        "site",
        "role",
    ]
    return labels[columns].sort_values(tile, ignore_index=True)


def _classes(labels: pd.DataFrame, settings: CohortSettings, problems: Problems) -> pd.Series:
    """Each label with its alias resolved, in one spelling. A class that is set aside becomes empty."""
    aliases, classes = {name_key(name): to or "" for name, to in settings.aliases.items()}, settings.classes
    names = labels.label.map({name: aliases.get(name_key(name), name) for name in labels.label.unique()})
    names = respell(names.astype("str"), name_key, [*(classes or ()), *aliases.values()])
    for name, where in labels.assign(label=names).drop_duplicates("label")[["label", "where"]].to_numpy():
        if classes and name and name not in classes:
            near = get_close_matches(name, classes, n=1)
            fix = (
                f"Correct it{f' (to {near[0]!r}?)' if near else ''}, or add it to cohort.classes or aliases."
            )
            problems.block(where, f"unknown class '{name}'", fix)
        if re.search(r"[\x00-\x1f\x7f]", name):
            problems.block(where, f"the class {name!r} holds a control character", "Type it again.")
        if meaning := {"macro": "the mean over classes", UNFAMILIAR: "the tissue that a map leaves out"}.get(
            name
        ):
            problems.block(
                where,
                f"'{name}' names {meaning}",
                "Rename the class, or give it another name in cohort.aliases.",
            )
    return names


def _with_placed_outlines(labels: pd.DataFrame, settings: CohortSettings, problems: Problems) -> pd.DataFrame:
    """Outlines in level-0 pixels, less the areas of classes that are set aside.

    `trust` is 2 where the slide table gives the frame, 1 where the format or cohort.frame does, and else 0.
    """
    is_ambiguous = labels.frame == BOUNDS
    trust = np.where(labels.given_frame != "", 2, ~is_ambiguous | bool(settings.frame))
    frame = labels.frame.mask(is_ambiguous, settings.frame or BOUNDS)
    frame = frame.mask((labels.given_frame != "") & frame.isin(FRAMES), labels.given_frame)
    labels = labels.assign(frame=frame, trust=trust)

    outlines = np.full(len(labels), shapely.Polygon(), object)
    for row in labels[labels.outline != b""].itertuples():
        if abs(row.drawn_mpp / row.mpp - 1) > 0.05 and row.trust < 2:
            cause = f"was drawn at {row.drawn_mpp:.3g} µm per pixel, and {row.path} has {row.mpp:.3g}"
            problems.block(row.where, cause, f"Use the slide that it was drawn on. {frames.TRUST}")
        with problems.gathering():
            outlines[row.Index] = frames.to_level0(shapely.from_wkb(row.outline), row.frame, row, row.where)
    is_set_aside = (labels.label == "").to_numpy()
    for rows in labels.groupby(["path", "reader"]).indices.values() if is_set_aside.any() else ():
        holes = outlines[rows[is_set_aside[rows]]]
        outlines[rows] = [without_smaller(outline, holes) for outline in outlines[rows]]
    has_outline = ~shapely.is_empty(outlines)
    kept = ~is_set_aside & (has_outline | (labels.outline == b""))
    return labels.assign(
        outline=pd.Series(np.where(has_outline, shapely.to_wkb(outlines), labels.outline), dtype=object)
    )[kept]


def groups_of(slides: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """A row for each value in the tables' further columns.

    A value describes a whole file, unless `x` and `y` name one tile of a slide.
    """
    tiles = marks.assign(x=marks.x.round().where(marks.is_slide), y=marks.y.round().where(marks.is_slide))
    rows = [
        (row.path, row.x, row.y, column, value)
        for row in pd.concat([slides, tiles]).itertuples()
        for column, value in json.loads(row.extra).items()
    ]
    types = {"path": "str", "x": float, "y": float, "column": "str", "value": "str"}
    groups = pd.DataFrame(rows, columns=list(types)).astype(types)
    groups = groups.assign(column=respell(groups.column, name_key), value=respell(groups.value, caseless))
    return groups.sort_values(list(types), ignore_index=True)
