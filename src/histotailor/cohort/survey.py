"""Lists the user's files and opens each. Where their folder is not mounted, the last survey stands in."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import pandas as pd
from joblib import Parallel, delayed

from histotailor.cohort import listing
from histotailor.cohort.files import Facts, inspect
from histotailor.cohort.places import Places
from histotailor.problems import InputError, Problems, refusal

# Opening files waits on storage, not on the processor.
THREADS = 8


@dataclass(frozen=True)
class Survey:
    slides: pd.DataFrame  # listing.FILE
    marks: pd.DataFrame  # listing.MARK
    facts: pd.DataFrame  # each file's path, location, is_slide and Facts

    def save(self, folder: Path) -> None:
        for name, table in vars(self).items():
            table.to_parquet(folder / f"{name}.parquet")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*(pd.read_parquet(folder / f"{name}.parquet") for name in ("slides", "marks", "facts")))


class Remembered(NamedTuple):
    """The last survey, for each of the two parameters that still has the value it had then."""

    slides: Survey | None = None
    labels: Survey | None = None


def survey(places: Places, last: Remembered, problems: Problems) -> Survey:
    if not places.slides and not places.labels:
        raise refusal("cohort.slides", "there are no slides", "Set it, or give tile images in cohort.labels.")

    slides, marks = listing.frame([], listing.FILE), listing.frame([], listing.MARK)
    if places.slides and last.slides and _absent(places.slides):
        slides = last.slides.slides
    elif places.slides:
        slides = listing.list_slides(_existing("cohort.slides", places.slides))

    # Beside slides that are present, an empty folder of labels is one that the user emptied.
    emptied = places.slides and not _absent(places.slides) and places.labels and places.labels.exists()
    if places.labels and last.labels and _absent(places.labels) and not emptied:
        marks = last.labels.marks
        problems.note("cohort.labels", f"{places.labels} is not mounted", "Its last listing is kept.")
    elif places.labels:
        marks = listing.list_labels(_existing("cohort.labels", places.labels), slides, problems)
    problems.stop_if_blocked()

    images = marks[~marks.is_slide]
    if slides.empty and images.empty:
        fix = "Give class folders or a table of images, or set cohort.slides."
        raise refusal("cohort.labels", f"there are no tile images in {places.labels}, and no slides", fix)
    twins = slides[slides.ihc != ""]
    facts = [
        _facts(key, files, places, earlier, problems)
        for key, files, earlier in (
            (
                "cohort.slides",
                pd.concat([slides, twins.assign(path=twins.ihc, location=twins.ihc)]),
                last.slides,
            ),
            ("cohort.labels", images, last.labels),
        )
        if len(files)
    ]
    problems.stop_if_blocked()
    return Survey(slides, marks, pd.concat(facts, ignore_index=True))


def _absent(path: Path) -> bool:
    """An unmounted folder is missing, or is left as an empty mount point."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _existing(key: str, path: Path) -> Path:
    if not path.exists():
        raise refusal(key, f"{path} does not exist", "Correct the path, or mount its folder.")
    return path


def _facts(
    key: str, files: pd.DataFrame, places: Places, last: Survey | None, problems: Problems
) -> pd.DataFrame:
    files = files[["path", "is_slide", "location"]].drop_duplicates()
    for path in files.path[files.path.duplicated()].unique():
        problems.block(key, f"two files are both listed as {path}", "Write their paths in the same way.")
    paths = [places.locate(file.location, file.is_slide) for file in files.itertuples()]

    if last and not any(path.exists() for path in paths):
        known = files.merge(last.facts.drop(columns="location"), on=["path", "is_slide"])
        if len(known) == len(files):
            cause = f"its files are not mounted (looked for {paths[0]})"
            problems.note(key, cause, "Their last listing is kept.")
            return known

    def attempt(path: Path, is_slide: bool) -> Facts | InputError:
        try:
            return inspect(path, is_slide)
        except InputError as error:
            return error

    results = Parallel(THREADS, prefer="threads")(map(delayed(attempt), paths, files.is_slide))
    problems.extend(
        problem for error in results if isinstance(error, InputError) for problem in error.problems
    )
    problems.stop_if_blocked()
    return files.reset_index(drop=True).join(pd.DataFrame(results))
