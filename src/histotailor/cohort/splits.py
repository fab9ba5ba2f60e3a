"""Splits, always by patient.

A patient's role is settled before any label is: `test` and `external` patients never take part in
learning, `train` patients take turns in training and validation, and `rotate` patients in testing too.
"""

import warnings

import numpy as np
import pandas as pd

from histotailor.cohort.names import caseless, split_named
from histotailor.cohort.settings import REGROUP, SplitSettings
from histotailor.problems import Problems, refusal, some_of
from histotailor.store import stable_fraction

LEARNING = ("train", "rotate")
# A single fold, and pretraining, validate on one part in this many.
HOLD_OUT = 5
MOST_SITES = 100
FEWEST_TEST_PATIENTS = 5  # with fewer, a test score is mostly luck


def given_splits(rows: pd.DataFrame, problems: Problems) -> pd.Series:
    """Each row's `split` as train, test or empty text."""
    sides = rows.split.map(split_named).astype("str")
    for row in rows[(sides == "") & (rows.split != "")].itertuples():
        problems.block(row.where, f"unknown split '{row.split}'", "Write train or test, or leave it empty.")
    # Cross-validation picks its own validation patients, so the user's validation set joins training.
    # If the user gave no test set, it becomes the test set instead.
    validation_side = "train" if (sides == "test").any() else "test"
    if count := (sides == "validation").sum():
        problems.note("split", f"the {count:,} rows or files marked as validation count as {validation_side}")
    return sides.replace({"validation": validation_side})


def roles(
    files: pd.DataFrame, settings: SplitSettings, external_sites: list[str], seed: int, problems: Problems
) -> dict[str, str]:
    """Each patient's role, from files with a `patient`, `site` and `split`."""
    sites = files.site.map(caseless)
    for site in external_sites:
        if not (sites == caseless(site)).any():
            known = ", ".join(sorted(set(files.site) - {""})) or "none"
            problems.block("cohort.external_sites", f"no file is from '{site}'", f"The sites found: {known}.")
    external = set(files.patient[sites.isin(map(caseless, external_sites))])

    sides = files.loc[files.split != "", ["patient", "split"]].drop_duplicates()
    for patient in sides.patient[sides.patient.duplicated()]:
        fix = f"Choose one. If those files are not one patient's, {REGROUP}."
        problems.block("split", f"patient '{patient}' is in both train and test", fix)
    given_splits = dict(zip(sides.patient, sides.split, strict=True))

    if settings.test == "sites" and not given_splits:
        known = sites[(sites != "") & ~files.patient.isin(external)].groupby(files.patient).nunique()
        for patient in known.index[known > 1]:
            cause = f"holds out sites, and patient '{patient}' is from several"
            problems.block("split.test", cause, "Give all of a patient's files one site.")

    def role(patient: str) -> str:
        if patient in external:
            return "external"
        if patient in given_splits:
            return given_splits[patient]
        if isinstance(settings.test, str):
            return "train" if given_splits else "rotate"
        return "test" if stable_fraction("test", seed, caseless(patient)) < settings.test else "train"

    return {patient: role(patient) for patient in files.patient.unique()}


def check_sizes(
    files: pd.DataFrame, labels: pd.DataFrame, settings: SplitSettings, is_grouped: bool, problems: Problems
) -> None:
    """Reports too few patients, even before there are labels.

    `is_grouped` is whether the patients were inferred from the files' paths.
    """
    rows, roles = labels if len(labels) else files, files.drop_duplicates("patient").role
    for_folds = max(2, settings.folds)
    needed = for_folds + (isinstance(settings.test, float) and settings.test > 0)
    if is_grouped and len(cases := rows.patient.unique()) < needed <= rows.source.nunique():
        cause = f"their paths put {rows.source.nunique():,} files in too few cases ({some_of(cases)})"
        fix = f"Add patients or, if the grouping is wrong, {REGROUP}."
        problems.block("cohort", f"{cause}: the splits need {needed}", fix)
    elif len(labels):
        with problems.gathering():
            require_enough(labels, settings)
    elif (learning := roles.isin(LEARNING).sum()) < for_folds:
        cause = f"{learning} patients are outside the test set, and labels will need {for_folds}"
        problems.note("split.folds", cause, "Add patients, or lower split.folds or split.test.")

    test_patients, test_files = (roles == "test").sum(), (files.role == "test").sum()
    if settings.test and (roles == "train").any() and test_patients < FEWEST_TEST_PATIENTS:
        cause = f"the test set has {test_patients} of the {len(roles)} patients and {test_files} of the files"
        cause += ", so its scores will be mostly luck" if test_patients else ", so labels will be refused"
        fix = "Set split.test to rotate, which tests every patient, or name test patients in a split column."
        problems.note("split.test", cause, fix)


def require_enough(labels: pd.DataFrame, settings: SplitSettings) -> None:
    """Refuses labels (`patient`, `role`, `label`, `site`) that cannot fill the folds."""
    learning = labels[labels.role.isin(LEARNING)]
    if _holds_out_sites(learning, settings):
        _require_sites(learning)
    patient_count, needed = learning.patient.nunique(), max(2, settings.folds)
    if patient_count < needed:
        cause = f"too few patients: {patient_count} have labels outside the test set, and {needed} are needed"
        raise refusal("split.folds", cause, "Label more patients, or lower split.folds or split.test.")
    if learning.label.nunique() < 2:
        cause = f"outside the test set, every label is '{learning.label.iloc[0]}'"
        raise refusal("cohort.labels", cause, "Label a second class.")
    if settings.test and (labels.role == "train").all():
        cause = f"too few patients: none of the {patient_count} with labels is a test patient"
        fix = "Label more patients, name test patients in a split column, or change split.test."
        raise refusal("split.test", cause, fix)


def _holds_out_sites(learning: pd.DataFrame, settings: SplitSettings) -> bool:
    return settings.test == "sites" and (learning.role == "rotate").any()  # a split column overrides it


def _require_sites(learning: pd.DataFrame) -> None:
    if len(siteless := learning.patient[learning.site == ""]):
        raise refusal(
            "split.test", f"holds out sites, and '{siteless.iloc[0]}' has none", "Add a site column."
        )
    if (count := learning.site.nunique()) > MOST_SITES:
        cause = f"holds out each site, and {count} sites are over the limit of {MOST_SITES}"
        raise refusal("split.test", cause, "Group the sites, or use rotate.")
    for site in learning.site.unique():
        if learning.patient[learning.site != site].nunique() < 2:
            cause = f"too few patients: holding out '{site}' leaves fewer than two with labels"
            raise refusal("split.test", cause, "Label patients of another site.")


def _stratified_parts(labels: pd.DataFrame, count: int, seed: int) -> dict[str, int]:
    """Assigns each patient to one of `count` parts with similar class proportions."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import, and `scan` has no use for it

    # The splitter wants a class with a tile for each part, and repeating every tile changes no proportion.
    labels = labels.loc[labels.index.repeat(-(-count // labels.label.value_counts().max()))]
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    part_by_patient: dict[str, int] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # the scores say so, by name
        for number, (_, rows) in enumerate(splitter.split(labels, labels.label, labels.patient)):
            part_by_patient |= dict.fromkeys(labels.patient.iloc[rows], number)
    return part_by_patient


def _site_folds(labels: pd.DataFrame, learning: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Leave-one-site-out: each fold tests on one site, and validates on a part of the other patients."""
    patients = labels[["patient", "role"]].drop_duplicates().sort_values("patient")
    tables = []
    for fold, site in enumerate(sorted(learning.site.unique())):
        others = learning[learning.site != site]
        parts = patients.patient.map(_stratified_parts(others, min(HOLD_OUT, others.patient.nunique()), seed))
        conditions = [patients.role != "rotate", parts.isna(), parts == parts.min()]
        split = np.select(conditions, [patients.role, "test", "validation"], "train")
        tables.append(pd.DataFrame({"patient": patients.patient, "fold": fold, "split": split}))
    return pd.concat(tables, ignore_index=True)


def folds(labels: pd.DataFrame, settings: SplitSettings, seed: int) -> pd.DataFrame:
    """Each labelled `patient`'s `split` in each `fold`."""
    require_enough(labels, settings)
    learning = labels[labels.role.isin(LEARNING)]
    if _holds_out_sites(learning, settings):
        return _site_folds(labels, learning, seed)
    count = settings.folds if settings.folds > 1 else min(HOLD_OUT, learning.patient.nunique())
    part_by_patient = _stratified_parts(learning, count, seed)

    patients = labels[["patient", "role"]].drop_duplicates().sort_values("patient")
    parts, rotating = patients.patient.map(part_by_patient), patients.role == "rotate"
    tables = []
    for fold in range(settings.folds):
        split = np.select(
            [parts.isna(), rotating & (parts == fold), parts == (fold + rotating) % count],
            [patients.role, "test", "validation"],
            "train",
        )
        tables.append(pd.DataFrame({"patient": patients.patient, "fold": fold, "split": split}))
    return pd.concat(tables, ignore_index=True)


def shortfalls(labels: pd.DataFrame, classes: list[str], settings: SplitSettings) -> dict[str, str]:
    """For each class that some fold cannot train on or score, how many more patients it needs."""
    notes = {}
    has_test = (labels.role == "test").any()
    for name in classes:
        patient_roles = labels.loc[labels.label == name].drop_duplicates("patient").role
        needs = []
        if (more := max(2, settings.folds) - patient_roles.isin(LEARNING).sum()) > 0:
            needs.append(f"{more} more patient{'s' * int(more > 1)} for the folds")
        if has_test and not (patient_roles == "test").any():
            needs.append("1 more test patient")
        if needs:
            notes[name] = f"unscorable: needs {' and '.join(needs)}"
    return notes
