"""The slides that a command is given: as files, in folders, or in tables."""

import math
import os
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from histotailor.cohort.files import inspect
from histotailor.cohort.frames import placed_mask
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.listing import ANY_SLIDE, list_slides
from histotailor.cohort.names import patient_key
from histotailor.commands.output.folder import OutputFolder
from histotailor.problems import InputError, Problems


class Listed(NamedTuple):
    path: Path
    listing: str = ""  # the absolute path of the folder or table that lists it
    is_row: bool = False  # whether it is a table's row; only a table can give the fields below
    patient: str = ""
    mpp: float = math.nan
    mask: bytes = b""
    is_excluded: bool = False
    fault: str = ""  # why its row cannot be used

    @property
    def place(self) -> str:
        return os.path.realpath(self.path)


def listed(arguments: list[Path], out: OutputFolder, problems: Problems) -> list[Listed]:
    """Each slide once. A table's row takes precedence over the same slide in a folder or named alone."""
    by_place: dict[str, Listed] = {}
    for path in arguments:
        with problems.gathering():
            for slide in (
                [Listed(path)] if path.suffix.lower() in ANY_SLIDE else _listed_in(path, out, problems)
            ):
                first = by_place.get(slide.place, slide)
                if first.is_row and slide.is_row and patient_key(first.patient) != patient_key(slide.patient):
                    problems.block(
                        slide.path, cause := "is listed under two patients", "Correct one of its rows."
                    )
                    by_place[slide.place] = first._replace(fault=cause)
                    # So that neither patient is graded without it.
                    slide = slide._replace(path=Path(f"{slide.path} ({slide.patient})"), fault=cause)
                    by_place[slide.place] = slide
                elif not first.is_row or slide.is_excluded or slide is first:
                    by_place[slide.place] = slide
    return list(by_place.values())


def _listed_in(path: Path, out: OutputFolder, problems: Problems) -> list[Listed]:
    pictures = [
        file for file in out.path.glob("*.jpg") if file.name.endswith((".overlay.jpg", ".gradcam.jpg"))
    ]
    inventory, listing_problems = Inventory(skipped=pictures), Problems()
    rows = list_slides(path, inventory, listing_problems)
    # If the header has a problem, no row can be trusted.
    Problems(problem for problem in listing_problems if problem.where == path).stop_if_blocked()
    problems.extend(listing_problems)
    if path.is_dir():
        inventory.note_unused(str(path), path, problems, ["image or mask"])
    slides = []
    for row in rows.itertuples():
        file = (path if path.is_dir() else path.parent) / (row.location or Path(row.where).name)
        mask, fault = b"", row.fault
        try:
            if row.mask:
                mask = placed_mask(
                    SimpleNamespace(**row._asdict(), **inspect(file, True, {})._asdict()), None
                )
        except InputError as error:
            problems.extend(error.problems)
            fault = error.problems[0].cause
        row_fields = (row.patient, row.mpp, mask, bool(row.exclude), fault)
        slides.append(Listed(file, os.path.realpath(path), path.is_file(), *row_fields))
    return slides
