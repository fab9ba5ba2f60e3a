"""Catches a slide that was scanned again under its old name, while its annotations stayed as they were."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xxhash

from histotailor.cohort.survey import Survey
from histotailor.problems import Problems

SAME_PICTURE = 1.0  # the mean difference in grey levels that saving one scan again may make


def scans_of(survey: Survey) -> pd.DataFrame:
    """A row for each slide that has marks or a user's tissue mask. `marks` lists the hash of each."""
    marks, masked = survey.marks[survey.marks.is_slide], survey.slides[survey.slides["mask"] != b""]
    drawn = [
        *((mark.path, mark.outline or f"{mark.x} {mark.y}".encode()) for mark in marks.itertuples()),
        *zip(masked.path, masked["mask"], strict=True),
    ]
    hashes = pd.DataFrame(
        [(path, xxhash.xxh3_64_hexdigest(content)) for path, content in drawn], columns=["path", "marks"]
    )
    slides = survey.facts.loc[survey.facts.is_slide, ["path", "source", "width", "height", "signature"]]
    return slides.merge(hashes.astype("str"), on="path").pipe(_one_row_per_scan)


def merge_history(earlier: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    """All the marks that each scan has ever had."""
    return _one_row_per_scan(pd.concat([earlier, now], ignore_index=True).explode("marks"))


def refuse_stale_marks(
    earlier: pd.DataFrame, now: pd.DataFrame, accepted: Collection[str], problems: Problems
) -> None:
    earlier_by_path = dict(iter(earlier.groupby("path")))
    for scan in now[now.path.isin(earlier_by_path)].itertuples():
        marks_of_other_scans: set[str] = set()
        marks_of_this_scan: set[str] = set()
        for old in earlier_by_path[scan.path].itertuples():
            grey_levels = [np.frombuffer(version.signature, np.uint8).astype(int) for version in (old, scan)]
            is_same = old.source == scan.source or (
                (old.width, old.height) == (scan.width, scan.height)
                and np.abs(np.subtract(*grey_levels)).mean() < SAME_PICTURE
            )
            (marks_of_this_scan if is_same else marks_of_other_scans).update(old.marks)
        if (stale := len((marks_of_other_scans - marks_of_this_scan).intersection(scan.marks))) and (
            name := f"scan-{scan.source[:8]}"
        ) not in accepted:
            cause = f"is another scan than the one on which {stale} of its annotations were drawn"
            fix = "Draw them again, or put the old scan back."
            fix += f" If they still fit, add {name} to cohort.accepted_rescans."
            problems.block(scan.path, cause, fix)


def _one_row_per_scan(rows: pd.DataFrame) -> pd.DataFrame:
    keep_last = dict.fromkeys(["width", "height", "signature"], "last")
    return rows.groupby(["path", "source"], as_index=False).agg(
        keep_last | {"marks": lambda hashes: sorted(set(hashes))}
    )
