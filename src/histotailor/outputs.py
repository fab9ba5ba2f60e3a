"""A finished study's results, for a notebook."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from histotailor.export import read_csv
from histotailor.problems import refusal
from histotailor.stages import layout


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
    if not (folder / layout.SCORES).exists() or (scores := read_csv(folder / layout.SCORES)).empty:
        raise refusal(folder, "has no scores yet", "Give it labels, and run `dvc repro` there.")
    return Results(
        scores,
        read_csv(folder / layout.COMPARISON),
        pd.read_parquet(folder / layout.RESULTS / layout.PREDICTIONS),
        read_csv(folder / layout.SPLITS),
        (folder / layout.MODELS / "best").absolute(),
    )
