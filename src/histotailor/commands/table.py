"""`histotailor table`: a folder of slides or tile images as a table to fill in."""

from os.path import lexists
from pathlib import Path

import pandas as pd

from histotailor.cohort.cohort import assemble
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.listing import list_slides
from histotailor.cohort.survey import PreviousSurvey, survey
from histotailor.privacy import ignore, make_ignored_folder
from histotailor.problems import Problems, refusal
from histotailor.spreadsheet import write_csv
from histotailor.study import ownership
from histotailor.study.sources import cohort_locations
from histotailor.study.study import Study
from histotailor.terminal import console


def write_table(study: Study, out: Path) -> None:
    """Of the folder of slides, or without slides of the class folders, whose cases are filled in."""
    where, settings = cohort_locations(study), study.params.cohort
    if not (folder := where.slides or where.labels) or not folder.is_dir():
        raise refusal(
            "cohort.slides", "is not a folder of slides, and cohort.labels none of tile images alone"
        )
    if lexists(out):
        raise refusal(out, "exists already", "Name another file.")
    inventory, problems = Inventory(ownership.outputs(study.params, Path())), Problems()
    if where.slides:
        rows = list_slides(folder, inventory, problems)[["location", "split"]].assign(patient="")
    else:
        found = survey(where, PreviousSurvey(), problems, settings, inventory)
        cohort = assemble(found, settings, None, 0, study.params.tile.size_um, problems)
        patients = cohort.files.set_index("path").patient
        if cohort.split_by not in ("patients", "cases"):  # or the table would pass files off as patients
            patients[:] = ""
        rows = found.marks[["location", "label", "reader", "split"]].assign(
            patient=found.marks.path.map(patients)
        )
    paths = [str(folder.resolve() / location) for location in rows.location]
    kept = [name for name in rows.columns[1:] if name in ("label", "patient") or rows[name].any()]
    make_ignored_folder(out.parent)
    ignore(out.parent, [out.name])
    write_csv(pd.DataFrame({"path": paths}).join(rows[kept]).assign(site="", mpp="", exclude=""), out)
    console.print(f"Fill in {out}, and set cohort.{'slides' if where.slides else 'labels'} to it.")
