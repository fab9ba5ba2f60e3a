"""Two readers' labels of the same tiles."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from histotailor.problems import Problem

TILE = ["source", "x", "y"]


class Kappa(NamedTuple):
    value: float
    low: float  # of the 95% interval; missing with one patient
    high: float


def kappa(first: pd.Series, second: pd.Series, patients: pd.Series) -> Kappa:
    """Cohen's, with an interval from a jackknife over patients."""
    codes, classes = pd.factorize(pd.concat([first, second]))
    groups, names = pd.factorize(patients)
    counts = np.zeros((len(names), len(classes), len(classes)))
    np.add.at(counts, (groups, codes[: len(first)], codes[len(first) :]), 1)

    def of(tables: np.ndarray) -> np.ndarray:
        total = tables.sum((-1, -2))
        chance = (tables.sum(-1) * tables.sum(-2)).sum(-1)
        with np.errstate(invalid="ignore"):
            return (total * np.trace(tables, axis1=-2, axis2=-1) - chance) / (total**2 - chance)

    value, freedom = float(of(counts.sum(0))), len(names) - 1
    half = scipy.stats.t.ppf(0.975, freedom) * np.sqrt(of(counts.sum(0) - counts).var() * freedom)
    return Kappa(value, *np.clip([value - half, value + half], -1, 1))


def agreed(votes: pd.DataFrame) -> pd.DataFrame:
    """One row for each tile that nobody disputes, from a row for each `reader`'s `label` of it."""
    return votes[votes.groupby(TILE).label.transform("nunique") == 1].drop_duplicates(TILE)


def notes(votes: pd.DataFrame) -> list[Problem]:
    """Each pair's agreement, and how many tiles were left out."""
    found = []
    pairs = votes.merge(votes[[*TILE, "reader", "label"]], on=TILE, suffixes=("", "_other"))
    for readers, both in pairs[pairs.reader < pairs.reader_other].groupby(["reader", "reader_other"]):
        own = kappa(both.label, both.label_other, both.patient)
        interval = f" (95% interval {own.low:.2f} to {own.high:.2f})" if np.isfinite(own.low) else ""
        cause = f"Cohen's kappa is {own.value:.2f}{interval} on the {len(both)} tiles that both labelled"
        found.append(
            Problem("readers " + " and ".join(name or "(unnamed)" for name in readers), cause, blocks=False)
        )
    if disputed := len(votes.drop_duplicates(TILE)) - len(agreed(votes)):
        found.append(
            Problem(
                "cohort.labels", f"{disputed} tiles have labels that differ, and are left out", blocks=False
            )
        )
    return found
