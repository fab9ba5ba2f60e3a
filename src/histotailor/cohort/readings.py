"""Which slides the pipeline maps, and what pathologists said of their patients."""

import pandas as pd

from histotailor.cohort.cohort import Cohort
from histotailor.cohort.names import NO, name_key
from histotailor.problems import Problems

SHOWN = 3
GRADES = {"i": "1", "ii": "2", "iii": "3"}


def slides_to_map(cohort: Cohort, problems: Problems) -> pd.DataFrame:
    """The slides that are `shown` as maps, or `read` to compare with a pathologist's pattern or grade.

    `shown` are those that a `map` column names, or else a few annotated slides outside training. `read` are
    all slides of the patients outside training whom a `pattern` or `grade` column describes.
    """
    slides = (
        cohort.files[cohort.files.is_slide].drop_duplicates("source").sort_values("source", ignore_index=True)
    )
    given = cohort.groups[cohort.groups.x.isna()]
    for name in ("map", "pattern", "grade"):
        values = given[given.column.map(name_key) == name].drop_duplicates("path").set_index("path").value
        slides[name] = slides.path.map(values).astype("str").fillna("")
    grades = slides.grade.map(name_key).str.replace(r"^(grade|g)|\.0$", "", regex=True).replace(GRADES)
    slides["grade"] = grades.where(grades.isin(GRADES.values()), "")  # another system's, such as Gleason's
    for name in ("pattern", "grade"):
        described = slides[slides[name] != ""]
        agreed = described.groupby("patient")[name].filter(lambda cells: cells.map(name_key).nunique() == 1)
        for patient in described.patient.drop(agreed.index).unique():
            problems.note(patient, f"its slides differ in {name}, so none is compared with the model's")
        slides[name] = (
            slides.patient.map(dict(zip(described.patient[agreed.index], agreed, strict=True)))
            .astype("str")
            .fillna("")
        )

    is_held_out = slides.role != "train"
    slides["shown"] = ~slides["map"].str.lower().isin(("", *NO))
    if not slides.shown.any():
        slides.loc[slides[is_held_out & slides.path.isin(cohort.labels.path)].index[:SHOWN], "shown"] = True
    slides["read"] = is_held_out & ((slides.pattern != "") | (slides.grade != ""))
    columns = ["source", "path", "mpp", "mask", "patient", "role", "pattern", "grade", "shown", "read"]
    return slides.loc[slides.shown | slides.read, columns].reset_index(drop=True)
