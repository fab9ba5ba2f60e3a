"""A finished study's results."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from histotailor.problems import refusal
from histotailor.spreadsheet import read_csv
from histotailor.study import paths


@dataclass(frozen=True)
class Results:
    """docs/formats.md has the tables' columns."""

    scores: pd.DataFrame
    comparison: pd.DataFrame
    predictions: pd.DataFrame
    splits: pd.DataFrame
    best: Path  # the folder of the model to deploy


def load_results(study: str | Path = ".") -> Results:
    """The results in a study's folder."""
    folder = Path(study)
    if not (folder / paths.SCORES).exists() or (scores := read_csv(folder / paths.SCORES)).empty:
        raise refusal(folder, "has no scores yet", "Give it labels, and run `dvc repro` there.")
    return Results(
        scores,
        read_csv(folder / paths.COMPARISON),
        pd.read_parquet(folder / paths.RESULTS / paths.PREDICTIONS),
        read_csv(folder / paths.SPLITS),
        (folder / paths.MODELS / "best").absolute(),
    )


def headline_split(splits: pd.Series) -> str:
    """The split to show where there is room for one."""
    return next(split for split in ("test", "external", "validation") if (splits == split).any())


def largest_budget(scores: pd.DataFrame) -> str:
    return scores.groupby("budget", sort=False).labels.mean().idxmax()
