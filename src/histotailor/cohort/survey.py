"""Lists the user's files and opens each. Where their folder is not mounted, the last survey stands in."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd

from histotailor.cohort import listing
from histotailor.cohort.files import Facts, inspect
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.locations import CohortLocations
from histotailor.cohort.settings import STALE_LABELS, CohortSettings
from histotailor.problems import InputError, Problem, Problems, refusal

# Opening files waits on storage, not on the processor.
THREADS = 8
NOTE = {"key": "", "where": "", "cause": "", "fix": ""}


@dataclass(frozen=True)
class Survey:
    slides: pd.DataFrame  # listing.SLIDE
    marks: pd.DataFrame  # listing.MARK
    facts: pd.DataFrame  # the path, location, is_slide and Facts of each file that opened
    notes: pd.DataFrame  # what the listings left out, in words that are the same on every machine

    def save(self, folder: Path) -> None:
        for name, table in vars(self).items():
            table.to_parquet(folder / f"{name}.parquet")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(pd.read_parquet(folder / f"{field.name}.parquet") for field in fields(cls)))

    def noted(self) -> list[Problem]:
        return [Problem(row.where, row.cause, row.fix, blocks=False) for row in self.notes.itertuples()]


class PreviousSurvey(NamedTuple):
    """The last survey, under `slides` and under `labels` if that parameter has not changed since."""

    slides: Survey | None = None
    labels: Survey | None = None
    facts: pd.DataFrame | None = None  # only if the code that inspects files has not changed


def survey(
    places: CohortLocations,
    last: PreviousSurvey,
    problems: Problems,
    settings: CohortSettings,
    inventory: Inventory,
) -> Survey:
    """Lists and opens the cohort's files.

    What cannot be read is left out and added to `problems`, so that one pass reports everything.
    """
    if not places.slides and not places.labels:
        raise refusal("cohort.slides", "there are no slides", "Set it, or give tile images in cohort.labels.")
    slides, marks = listing.typed_table([], listing.SLIDE), listing.typed_table([], listing.MARK)
    notes, problems_of = [listing.typed_table([], NOTE)], {"slides": Problems(), "labels": Problems()}
    listed: dict[str, Path] = {}

    if places.slides and last.slides and _absent(places.slides):
        slides = last.slides.slides
        notes.append(last.slides.notes[last.slides.notes.key == "slides"])
    elif places.slides:
        listed["slides"] = _existing("cohort.slides", places.slides)
        rows = listing.list_slides(places.slides, inventory, problems_of["slides"])
        slides = rows[rows.fault == ""].drop(columns="fault").reset_index(drop=True)

    # Beside slides that are present, labels that are gone from their place were deleted or renamed.
    is_removed = "slides" in listed and places.labels and not _absent(places.labels.parent)
    if places.labels and last.labels and _absent(places.labels) and not is_removed:
        marks = last.labels.marks
        notes.append(last.labels.notes[last.labels.notes.key == "labels"])
        stale = {
            "where": "cohort.labels",
            "cause": STALE_LABELS,
            "fix": "If it was renamed, correct the path.",
        }
        if places.slides and "slides" not in listed:  # nothing is mounted, which must rerun no stage
            problems.note(**stale)
        else:
            notes.append(listing.typed_table([stale | {"key": "this run"}], NOTE))
    elif places.labels:
        listed["labels"] = places.labels
        with problems_of["labels"].gathering():
            marks = listing.list_labels(
                _existing("cohort.labels", places.labels), slides, settings, inventory, problems_of["labels"]
            )
    for key, path in listed.items():
        if path.is_dir() and not problems_of["labels"].blocking():
            inventory.note_unused(f"cohort.{key}", path, problems_of[key])
        notes.append(_separate_notes(key, path, problems_of[key], problems))

    used, images = (
        slides[~slides.path.isin(slides.path[slides.exclude != ""])],
        marks[~marks.is_slide & (marks.exclude == "")],
    )
    with_ihc = used[used.ihc != ""]
    used = pd.concat([used, with_ihc.assign(path=with_ihc.ihc, location=with_ihc.ihc)])
    facts = [
        _inspect_files(key, files, places, last, problems)
        for key, files in (("slides", used), ("labels", images))
        if len(files)
    ]
    if not sum(map(len, facts)):
        problems.stop_if_blocked()
        fix = "Give class folders or a table of images, or set cohort.slides."
        raise refusal("cohort.labels", f"there are no tile images in {places.labels}, and no slides", fix)
    return Survey(
        slides, marks, pd.concat(filter(len, facts), ignore_index=True), pd.concat(notes, ignore_index=True)
    )


def _separate_notes(key: str, listed: Path, listing_problems: Problems, problems: Problems) -> pd.DataFrame:
    """Moves what blocks to `problems`, and returns the notes, without the folder's path."""
    problems.extend(problem for problem in listing_problems if problem.blocks)
    folder = f"{listed.parent if listed.is_file() else listed}/"
    rows = [
        {"key": key, "where": str(note.where).removeprefix(folder), "cause": note.cause, "fix": note.fix}
        for note in listing_problems
        if not note.blocks
    ]
    return listing.typed_table(rows, NOTE)


def _absent(path: Path) -> bool:
    """An unmounted folder is missing, or is left as an empty mount point."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _existing(key: str, path: Path) -> Path:
    if not path.exists():
        raise refusal(key, f"{path} does not exist", "Correct the path, or mount its folder.")
    return path


def _inspect_files(
    key: str, files: pd.DataFrame, places: CohortLocations, last: PreviousSurvey, problems: Problems
) -> pd.DataFrame:
    files = files[["path", "is_slide", "location"]].drop_duplicates()
    for path in files.path[files.path.duplicated()].unique():
        problems.block(
            f"cohort.{key}", f"two files are both listed as {path}", "Write their paths in the same way."
        )
    files = files.drop_duplicates("path", ignore_index=True)
    folder = places.locate("", key == "slides")
    paths = [folder / location for location in files.location]

    if (earlier := getattr(last, key)) and not any(path.exists() for path in paths):
        kept = files.merge(earlier.facts.drop(columns="location"), on=["path", "is_slide"])
        if len(kept) == len(files):
            cause = f"its files are not mounted (looked for {paths[0]})"
            problems.note(f"cohort.{key}", cause, "Their last listing is kept.")
            return kept

    rows = [] if last.facts is None else last.facts[list(Facts._fields)].itertuples(index=False)
    known = {row.source: Facts(*row) for row in rows}

    def attempt(path: Path) -> Facts | InputError:
        try:
            return inspect(path, key == "slides", known)
        except InputError as error:
            return error

    with ThreadPoolExecutor(THREADS) as pool:
        results = list(pool.map(attempt, paths))
    problems.extend(
        problem for error in results if isinstance(error, InputError) for problem in error.problems
    )
    opened = {row: facts for row, facts in enumerate(results) if isinstance(facts, Facts)}
    return files.join(pd.DataFrame(opened.values(), list(opened), Facts._fields), how="inner").reset_index(
        drop=True
    )
