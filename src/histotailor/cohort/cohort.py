"""The cohort: each file's patient and pixel size, each patient's role, and the labels under one spelling."""

import json
import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort import splits
from histotailor.cohort.names import caseless, plain, respell
from histotailor.cohort.settings import CohortSettings, SplitSettings
from histotailor.cohort.survey import Survey
from histotailor.problems import Problems
from histotailor.slides.slide import pixel_size

FILE_KEY = ["path", "is_slide"]
IHC = ["ihc_source", "ihc_mpp"]
SCALE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Cohort:
    files: pd.DataFrame  # Facts, with what the tables say of each file, and its role and size_um
    labels: pd.DataFrame  # a row per mark that has a label, with what its file says
    groups: pd.DataFrame  # the tables' further columns: path, x, y, column and value

    @property
    def size_um(self) -> float | None:
        """The width of a tile, unless tile images leave it unknown or mixed."""
        widths = self._unlabelled().size_um
        return (
            float(widths.median())
            if ((widths / widths.median() - 1).abs() <= SCALE_TOLERANCE).all()
            else None
        )

    def learning(self) -> pd.DataFrame:
        """The files that pretraining may see."""
        files = self._unlabelled()
        return files[files.role.isin(splits.LEARNING)].reset_index(drop=True)

    def sources(self) -> pd.DataFrame:
        """What to tile for pretraining. A tile image goes by its content: its folder may be its label."""
        files = self._unlabelled()
        files = files.assign(path=files.path.where(files.is_slide, ""), mpp=files.mpp.where(files.is_slide))
        return files[["source", "is_slide", "path", "mpp", *IHC]]

    def pool(self) -> pd.DataFrame:
        return self.learning()[["source", "patient"]]

    def _unlabelled(self) -> pd.DataFrame:
        # Beside slides, tile images are labels, and labels must not change pretraining.
        files = self.files[self.files.is_slide == self.files.is_slide.any()]
        return files.drop_duplicates("source").sort_values("source", ignore_index=True)


def assemble(
    survey: Survey,
    settings: CohortSettings,
    split: SplitSettings,
    seed: int,
    size_um: float,
    problems: Problems,
) -> Cohort:
    listed = pd.concat([survey.slides, survey.marks[survey.slides.columns]], ignore_index=True)
    listed = listed.assign(
        patient=respell(listed.patient, caseless),
        site=respell(listed.site, caseless),
        split=listed.split.map(plain).replace({"training": "train", "testing": "test"}),
    )
    for row in listed[~listed.split.isin(["", "train", "test"])].itertuples():
        problems.block(row.where, f"unknown split '{row.split}'", "Write train or test, or leave it empty.")

    facts = survey.facts.sort_values(FILE_KEY, ignore_index=True)
    files = facts.merge(listed[FILE_KEY].drop_duplicates())
    for column in ("patient", "site", "split", "mpp", "ihc"):
        files = files.merge(_agreed(listed, column, problems), on=FILE_KEY, how="left")
    files = files.fillna({"patient": "", "site": "", "split": "", "ihc": ""})
    files[IHC] = _twins(files, facts, settings.mpp, problems)
    files["patient"] = _patients(files, problems)
    files["mpp"], files["size_um"] = _scales(files, settings.mpp, size_um, problems)
    problems.stop_if_blocked()
    files["role"] = files.patient.map(splits.roles(files, split, settings.external_sites, seed, problems))

    labels = _labels(survey.marks, files, settings.classes, problems)
    problems.stop_if_blocked()
    if len(labels):
        splits.require_enough(labels, split)
    return Cohort(files, labels, _groups(survey.slides, survey.marks))


def _agreed(listed: pd.DataFrame, column: str, problems: Problems) -> pd.DataFrame:
    """The one value that a file's rows give in a column."""
    given = listed[listed[column].notna() & (listed[column] != "")].drop_duplicates([*FILE_KEY, column])
    for row in given[given.duplicated(FILE_KEY)].itertuples():
        cause = f"gives {row.path} the {column} '{getattr(row, column)}', but another row differs"
        problems.block(row.where, cause, "Make them agree.")
    return given.drop_duplicates(FILE_KEY)[[*FILE_KEY, column]]


def _twins(
    files: pd.DataFrame, facts: pd.DataFrame, default: float | None, problems: Problems
) -> pd.DataFrame:
    """The fingerprint and pixel size of each file's IHC slide."""
    twins = pd.DataFrame({"ihc_source": "", "ihc_mpp": np.nan}, files.index)
    slides = facts[facts.is_slide].set_index("path")
    for file in files[files.ihc != ""].itertuples():
        twin, given = slides.loc[file.ihc], None if pd.isna(file.mpp) else file.mpp
        if (files.source == twin.source).any():
            problems.block(file.ihc, "is listed both as H&E and as IHC", "Keep it in one column.")
        with problems.gathering():
            twins.loc[file.Index] = twin.source, pixel_size(file.ihc, twin.stated_mpp, given, default)
    return twins


def _groups(slides: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """A value is a whole file's, unless `x` and `y` name one tile of a slide."""
    tiles = marks.assign(x=marks.x.round().where(marks.is_slide), y=marks.y.round().where(marks.is_slide))
    rows = [
        (row.path, row.x, row.y, column, value)
        for row in pd.concat([slides, tiles]).itertuples()
        for column, value in json.loads(row.extra).items()
    ]
    types = {"path": "str", "x": float, "y": float, "column": "str", "value": "str"}
    groups = pd.DataFrame(rows, columns=list(types)).astype(types)
    groups = groups.assign(column=respell(groups.column, plain), value=respell(groups.value, caseless))
    return groups.sort_values(list(types), ignore_index=True)


def _patients(files: pd.DataFrame, problems: Problems) -> pd.Series:
    for is_slide, kind in files.groupby("is_slide"):
        unnamed = kind.path[kind.patient == ""]
        key, noun = ("cohort.slides", "slide") if is_slide else ("cohort.labels", "tile image")
        if len(unnamed) == len(kind):
            fix = "If a patient has several, scores will be too high: give a table with a patient column."
            problems.note(key, f"no patients are named, so the split is by {noun}", fix)
            continue
        for path in unnamed:
            problems.block(
                path, f"has no patient, though other {noun}s do", f"Name it in the table of {key}."
            )

    stems = files.path.map(lambda path: path.removesuffix(PurePosixPath(path).suffix))
    stand_ins = stems.where(files.is_slide, "image-" + files.source.str[:16])
    patients = files.patient.where(files.patient != "", stand_ins)
    first = files.assign(patient=patients).groupby("source")[["path", "patient"]].transform("first")
    for path, twin in zip(
        files.path[patients != first.patient], first.path[patients != first.patient], strict=True
    ):
        cause = f"is the same file as {twin}, under another patient"
        problems.block(path, cause, "Remove one, or give both one patient.")
    return patients


def _scales(
    files: pd.DataFrame, default: float | None, size_um: float, problems: Problems
) -> tuple[pd.Series, pd.Series]:
    """Each file's pixel size, and the width of the tiles that it gives. Both may be unknown for an image."""
    mpp = files.mpp.fillna(default or np.nan)
    for file in files[files.is_slide].itertuples():
        with problems.gathering():
            given = None if pd.isna(file.mpp) else file.mpp
            mpp[file.Index] = pixel_size(file.path, file.stated_mpp, given, default)
    widths = (np.minimum(files.width, files.height) * mpp).mask(files.is_slide, size_um)
    if files.is_slide.any():
        wrong = (widths / size_um - 1).abs() > SCALE_TOLERANCE
        for path, width in zip(files.path[wrong], widths[wrong], strict=True):
            cause = f"covers {width:.0f} µm, but tiles of the slides cover {size_um:.0f} µm"
            problems.block(path, cause, "Set tile.size_um to match, or correct the image's mpp.")
    return mpp, widths


def _labels(
    marks: pd.DataFrame, files: pd.DataFrame, classes: list[str] | None, problems: Problems
) -> pd.DataFrame:
    labels = marks.loc[marks.label != "", [*FILE_KEY, "label", "x", "y", "outline", "where"]]
    labels = labels.assign(label=respell(labels.label, plain, classes or ())).merge(files, on=FILE_KEY)
    for row in labels.drop_duplicates("label").itertuples():
        if classes and row.label not in classes:
            near = get_close_matches(row.label, classes, n=1)
            fix = f"Correct it{f' (to {near[0]!r}?)' if near else ''}, or add it to cohort.classes."
            problems.block(row.where, f"unknown class '{row.label}'", fix)
        if re.search(r"[\x00-\x1f\x7f]", row.label):
            problems.block(row.where, f"the class {row.label!r} holds a control character", "Type it again.")
        if row.label == "macro":
            problems.block(row.where, "'macro' names the mean over classes", "Rename the class.")

    # x and y beside a tile image say where it once came from.
    labels.loc[~labels.is_slide, ["x", "y"]] = np.nan
    drawn = labels.outline != b""
    outlines = shapely.from_wkb(labels.outline[drawn].to_numpy())
    origins = labels.loc[drawn, ["origin_x", "origin_y"]].to_numpy()
    outlines = [
        shapely.transform(shape, origin.__add__) for shape, origin in zip(outlines, origins, strict=True)
    ]
    labels.loc[drawn, "outline"] = pd.Series([shape.wkb for shape in outlines], labels.index[drawn], object)

    corners = labels[["x", "y"]].to_numpy(copy=True)
    corners[drawn] = shapely.bounds(outlines).reshape(-1, 4)[:, :2]
    for row in labels[(corners >= labels[["width", "height"]].to_numpy()).any(1)].itertuples():
        cause = f"has a label outside {row.path}, which is {row.width} × {row.height} px"
        problems.block(row.where, cause, "Give positions in that slide's level-0 pixels.")

    tile = [*FILE_KEY, "x", "y", "outline"]
    labels = labels.drop_duplicates([*tile, "label"])
    for row in labels[labels.duplicated(tile)].itertuples():
        problems.block(row.where, f"labels a part of {row.path} that already has another label", "Keep one.")
    columns = [*tile, "label", "source", "mpp", *IHC, "synthetic", "patient", "site", "role"]
    return labels[columns].sort_values(tile, ignore_index=True)
