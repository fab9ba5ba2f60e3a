"""Each file's patient: from a table, the user's pattern, TCGA's barcode, or else the case in its path."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

import pandas as pd
import scipy

from histotailor.cohort import leaks
from histotailor.cohort.cases import Case, cases_of
from histotailor.cohort.names import patient_key, respell
from histotailor.cohort.settings import REGROUP, SplitBy
from histotailor.problems import Problems, some_of


def patients_of(
    files: pd.DataFrame,
    barcodes: pd.Series,
    pattern: str | None,
    classes: Collection[str],
    other_folders: Collection[str],
    problems: Problems,
) -> tuple[pd.Series, SplitBy]:
    """Each file's patient, and what the splits can keep together.

    `classes` and `other_folders` are names that may occur in paths but say nothing about the case.
    """
    named = _given_names(files, barcodes, pattern, problems)
    cases = pd.DataFrame([Case()] * len(files), files.index, Case._fields)
    for is_slide, group in files.groupby("is_slide"):
        # Labels must not change pretraining, so they have no say in a slide's case.
        inferred = cases_of(
            list(group.location), () if is_slide else classes, () if is_slide else other_folders
        )
        cases.loc[group.index] = pd.DataFrame(inferred, group.index)
    case_keys = cases.name.map(patient_key)
    # A tile image that is named after a slide has that slide's patient.
    slides = (
        named[files.is_slide & (named != "") & (case_keys != "")].groupby(case_keys).agg(["first", "nunique"])
    )
    of_slide = case_keys.map(slides["first"][slides["nunique"] == 1]).astype("str").where(~files.is_slide)

    stems = files.path.map(lambda path: path.removesuffix(PurePosixPath(path).suffix))
    fallback = stems.where(files.is_slide, "image-" + files.source.str[:16])
    patients = named.where(named != "", of_slide.fillna(cases.name.where(cases.name != "", fallback)))
    patients = spelt_alike(patients, patients[files.is_slide])

    is_shared = files.source.groupby(patients).transform("nunique") > 1
    is_known = (named != "") | of_slide.notna() | is_shared | (cases.is_evident & is_shared.any())
    is_known &= not pattern or is_shared.any() or (files.patient != "")
    for is_slide, group in files[(named == "") | ~is_known].groupby("is_slide"):
        _note_grouping(group, patients[group.index], is_known[group.index], is_slide, problems)
    split_by: SplitBy = "patients" if (named != "").all() else "cases"
    if not is_known.all():
        split_by = "some files" if is_known.any() else "files"
    return _merge_copies(files, patients, named != "", problems), split_by


def spelt_alike(patients: pd.Series, of_slides: pd.Series) -> pd.Series:
    """Gives each patient one spelling, and prefers the slides'.

    A patient's role depends on the spelling, so adding labels must not change it.
    """
    return respell(patients, patient_key, respell(of_slides, patient_key).unique())


def _given_names(
    files: pd.DataFrame, barcodes: pd.Series, pattern: str | None, problems: Problems
) -> pd.Series:
    """The patients that the user or a barcode gives, and empty text for the others."""
    for barcode, names in files.patient[(barcodes != "") & (files.patient != "")].groupby(barcodes):
        if names.nunique() > 1:
            cause = f"is one patient, whom the table calls {' and '.join(names.unique()[:3])}"
            problems.block(barcode, cause, "Give those files one patient.")
    named = files.patient.copy()
    for file in files[named == ""].itertuples() if pattern else ():
        match = re.search(pattern or "", file.location)
        named[file.Index] = (match[bool(match.re.groups)] or "") if match else ""
        if not named[file.Index] and not barcodes[file.Index]:
            problems.block(
                file.path, "does not match cohort.patient_pattern", "Correct the pattern or the name."
            )
    named = named.mask(named == "", barcodes)
    for is_slide, group in files.groupby("is_slide"):
        key, noun = _key_and_noun(is_slide)
        for path in group.path[named[group.index] == ""] if (group.patient != "").any() else ():
            problems.block(
                path, f"has no patient, though other {noun}s do", f"Name it in the table of {key}."
            )
    return named


def _key_and_noun(is_slide: bool) -> tuple[str, str]:
    return ("cohort.slides", "slide") if is_slide else ("cohort.labels", "tile image")


def _note_grouping(
    files: pd.DataFrame, patients: pd.Series, is_known: pd.Series, is_slide: bool, problems: Problems
) -> None:
    key, noun = _key_and_noun(is_slide)
    if is_known.any():
        groups = files.path[is_known].groupby(patients)
        largest = groups.size().sort_values(ascending=False, kind="stable").index[:3]
        examples = "; ".join(f"'{case}' has {some_of(groups.get_group(case), 2)}" for case in largest)
        cause = f"no patients are named, so {is_known.sum():,} {noun}s are grouped by their paths"
        problems.note(key, f"{cause} into {len(groups):,} cases: {examples}", f"If that is wrong, {REGROUP}.")
    if not is_known.all():
        which = f"no patient or case can be told for {some_of(files.path[~is_known])}"
        cause = f"{which if is_known.any() else 'no patients are named'}, so the split is by {noun}"
        problems.note(
            key,
            f"{cause}: by files, not patients",
            f"If a patient has several, scores will be too high: {REGROUP}.",
        )


def _merge_copies(
    files: pd.DataFrame, patients: pd.Series, is_named: pd.Series, problems: Problems
) -> pd.Series:
    """Merges the cases that share a duplicated file into one patient, by union-find."""
    patient_sets = scipy.cluster.hierarchy.DisjointSet(patients)
    for first, later, what in leaks.copies(files):
        cause = f"is the same {what} as {files.path[first]}"
        if is_named[later] and patients[later] != patients[first]:
            fix = "Exclude one, or give both one patient."
            problems.block(files.path[later], f"{cause}, under another patient", fix)
            continue
        patient_sets.merge(patients[first], patients[later])
        names = {PurePosixPath(files.path[row]).name for row in (first, later)}
        if files.is_slide[later] or what == "picture" or len(names) > 1:
            problems.note(files.path[later], cause, "They stay on one side of every split.")
    # A set takes a name that the user gave, or else the one that sorts first. The files' order cannot
    # decide, since it changes with their classes.
    ordered = patients[
        pd.DataFrame({"unnamed": ~is_named, "id": patients}).sort_values(["unnamed", "id"]).index
    ]
    set_names = ordered.groupby(ordered.map(patient_sets.__getitem__)).transform("first")
    return patients.where(is_named, set_names)
