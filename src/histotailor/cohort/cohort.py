"""The cohort: each file's patient and pixel size, each patient's role, and the labels under one spelling."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from histotailor.cohort import frames, leaks, listing, splits
from histotailor.cohort.marks import FILE_KEY, TILING_COLUMNS, groups_of, labels_of
from histotailor.cohort.names import caseless, respell
from histotailor.cohort.patients import patients_of, spelt_alike
from histotailor.cohort.settings import CohortSettings, SplitBy, SplitSettings
from histotailor.cohort.survey import Survey
from histotailor.problems import Problems
from histotailor.slides.slide import pixel_size

IHC = ["ihc_source", "ihc_mpp"]
SCALE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Cohort:
    files: pd.DataFrame  # Facts, with what the tables say of each file, and its role and size_um
    labels: pd.DataFrame  # a row per mark that has a label, with what its file says
    groups: pd.DataFrame  # the tables' further columns: path, x, y, column and value
    split_by: SplitBy
    pinned: frozenset[str] | None = None  # the only sources that are tiled for pretraining

    @property
    def size_um(self) -> float | None:
        """The width of a tile, unless tile images leave it unknown or mixed."""
        widths_um = self._pretraining_candidates().size_um
        return (
            float(widths_um.median())
            if ((widths_um / widths_um.median() - 1).abs() <= SCALE_TOLERANCE).all()
            else None
        )

    def pretraining_files(self) -> pd.DataFrame:
        """The files that pretraining may see."""
        files = self._pretraining_candidates()
        return files[files.role.isin(splits.LEARNING)].reset_index(drop=True)

    def sources(self) -> pd.DataFrame:
        """The files to tile for pretraining.

        A tile image is identified by its content and not its path, since its folder may be its label.
        """
        files = self._pretraining_candidates()
        files = files.assign(path=files.path.where(files.is_slide, ""), mpp=files.mpp.where(files.is_slide))
        return files[["source", "is_slide", "path", *TILING_COLUMNS]]

    def pool(self) -> pd.DataFrame:
        return self.pretraining_files()[["source", "patient"]]

    def _pretraining_candidates(self) -> pd.DataFrame:
        # Beside slides, tile images are labels, and labels must not change pretraining.
        files = self.files[self.files.is_slide == self.files.is_slide.any()]
        files = files if self.pinned is None else files[files.source.isin(self.pinned)]
        return files.drop_duplicates("source").sort_values("source", ignore_index=True)


def assemble(
    survey: Survey,
    settings: CohortSettings,
    split: SplitSettings | None,
    seed: int,
    size_um: float,
    problems: Problems,
) -> Cohort:
    """Builds the cohort from a survey. With no `split`, every patient is external.

    Blocking problems are added to `problems`, and what they concern is left out.
    """
    for row in pd.concat([survey.slides, survey.marks]).query("exclude != ''").itertuples():
        problems.note(row.path, f"is excluded ({row.exclude})")
    listed = pd.concat(
        [survey.slides, survey.marks.loc[survey.marks.exclude == "", list(listing.FILE)]], ignore_index=True
    )
    listed = listed[listed.exclude == ""]
    listed = listed.assign(
        patient=spelt_alike(listed.patient, survey.slides.patient),
        site=respell(listed.site, caseless),
        split=splits.given_splits(listed, problems),
    )

    facts = survey.facts.sort_values(FILE_KEY, ignore_index=True)
    files = facts.merge(listed[FILE_KEY].drop_duplicates())
    for column in ("patient", "site", "split", "mpp", "ihc", "frame", "mask", "mask_frame"):
        files = files.merge(_agreed_value(listed, column, problems), on=FILE_KEY, how="left")
    files = files.fillna(dict.fromkeys(["patient", "site", "split", "ihc", "frame", "mask_frame"], ""))
    files[IHC] = _ihc_slides(files, facts, settings.mpp, problems)
    files["mask"] = _masks(files, settings, problems)
    from_barcodes = leaks.barcodes(files.path)
    classes = {*survey.marks.label.unique(), *settings.named_classes} - {""}
    other_folders = {*survey.marks.reader.unique(), *files.site.unique()}
    files["patient"], split_by = patients_of(
        files, from_barcodes.patient, settings.patient_pattern, classes, other_folders, problems
    )
    files["site"] = files.site.mask(files.site == "", from_barcodes.site)
    files["mpp"], files["size_um"] = _pixel_and_tile_sizes(files, settings.mpp, size_um, problems)
    files["role"] = "external"
    if split:
        files["role"] = files.patient.map(splits.roles(files, split, settings.external_sites, seed, problems))

    labels, groups = (
        labels_of(survey.marks, files, settings, problems),
        groups_of(survey.slides, survey.marks),
    )
    if split and not problems.blocking():  # too few patients may only follow from another problem
        is_grouped = split_by != "files" and (split_by != "patients" or bool(settings.patient_pattern))
        splits.check_sizes(files, labels, split, is_grouped, problems)
    file_labels = labels[["path", "patient", "label", "site"]].drop_duplicates()
    leaks.note_confounds(file_labels, "site", "site", problems)
    leaks.note_confounds(file_labels.merge(files[["path", "scanner"]]), "scanner", "scanner", problems)
    for _, values in groups[groups.x.isna()].groupby("column"):
        if re.search("scanner|prep|batch|lab(?!el)|stain", name := caseless(values.column.iloc[0])):
            leaks.note_confounds(file_labels.merge(values.drop_duplicates("path")), "value", name, problems)
    return Cohort(files, labels, groups, split_by)


def _masks(files: pd.DataFrame, settings: CohortSettings, problems: Problems) -> pd.Series:
    """Each file's user-supplied tissue mask, in the form that `Tissue.find` takes."""
    masks = pd.Series(b"", files.index, object)
    for file in files[files.mask_frame != ""].itertuples():
        with problems.gathering():
            masks[file.Index] = frames.placed_mask(file, settings.frame)
    return masks


def _agreed_value(listed: pd.DataFrame, column: str, problems: Problems) -> pd.DataFrame:
    """The one value that a file's rows give in a column."""
    given = listed[listed[column].notna() & ~listed[column].isin(["", b""])].drop_duplicates(
        [*FILE_KEY, column]
    )
    for row in given[given.duplicated(FILE_KEY)].itertuples():
        cause = f"gives {row.path} the {column} '{getattr(row, column)!s:.60}', but another row differs"
        problems.block(row.where, cause, "Make them agree.")
    return given.drop_duplicates(FILE_KEY)[[*FILE_KEY, column]]


def _ihc_slides(
    files: pd.DataFrame, facts: pd.DataFrame, default_mpp: float | None, problems: Problems
) -> pd.DataFrame:
    """The fingerprint and pixel size of each file's IHC slide."""
    result = pd.DataFrame({"ihc_source": "", "ihc_mpp": np.nan}, files.index)
    slides = facts[facts.is_slide].set_index("path")
    for file in files[files.ihc.isin(slides.index)].itertuples():
        ihc, given_mpp = slides.loc[file.ihc], None if pd.isna(file.mpp) else file.mpp
        if (files.source == ihc.source).any():
            problems.block(file.ihc, "is listed both as H&E and as IHC", "Keep it in one column.")
        with problems.gathering():
            result.loc[file.Index] = ihc.source, pixel_size(file.ihc, ihc.stated_mpp, given_mpp, default_mpp)
    return result


def _pixel_and_tile_sizes(
    files: pd.DataFrame, default_mpp: float | None, size_um: float, problems: Problems
) -> tuple[pd.Series, pd.Series]:
    """Each file's pixel size, and the width of the tiles that it gives. Both may be unknown for an image."""
    mpp = files.mpp.fillna(default_mpp or np.nan).to_numpy(copy=True)
    for file in files[files.is_slide].itertuples():
        with problems.gathering():
            given_mpp = None if pd.isna(file.mpp) else file.mpp
            mpp[file.Index] = pixel_size(file.path, file.stated_mpp, given_mpp, default_mpp)
    widths_um = (np.minimum(files.width, files.height) * mpp).mask(files.is_slide, size_um)
    if files.is_slide.any():
        is_wrong_size = (widths_um / size_um - 1).abs() > SCALE_TOLERANCE
        for path, width_um in zip(files.path[is_wrong_size], widths_um[is_wrong_size], strict=True):
            cause = f"covers {width_um:.0f} µm, but tiles of the slides cover {size_um:.0f} µm"
            problems.block(path, cause, "Set tile.size_um to match, or correct the image's mpp.")
    return pd.Series(mpp), widths_um
