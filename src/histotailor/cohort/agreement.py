"""Two readers' labels of the same tiles."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from histotailor.problems import Problem

TILE = ["source", "x", "y"]


class Kappa(NamedTuple):
    value: float
    low: float  # low and high bound the 95% interval, and are NaN if there is only one patient
    high: float


def kappa(first: pd.Series, second: pd.Series, patients: pd.Series) -> Kappa:
    """Cohen's kappa, with a 95% interval from a leave-one-patient-out jackknife."""
    codes, classes = pd.factorize(pd.concat([first, second]))
    patient_codes, patient_ids = pd.factorize(patients)
    counts = np.zeros((len(patient_ids), len(classes), len(classes)))
    np.add.at(counts, (patient_codes, codes[: len(first)], codes[len(first) :]), 1)

    def kappa_of(tables: np.ndarray) -> np.ndarray:
        total = tables.sum((-1, -2))
        chance = (tables.sum(-1) * tables.sum(-2)).sum(-1)
        with np.errstate(invalid="ignore"):
            return (total * np.trace(tables, axis1=-2, axis2=-1) - chance) / (total**2 - chance)

    value, freedom = float(kappa_of(counts.sum(0))), len(patient_ids) - 1
    margin = scipy.stats.t.ppf(0.975, freedom) * np.sqrt(kappa_of(counts.sum(0) - counts).var() * freedom)
    return Kappa(value, *np.clip([value - margin, value + margin], -1, 1))


def agreed(votes: pd.DataFrame) -> pd.DataFrame:
    """One row for each tile whose readers all agree. `votes` has a row for each `reader`'s `label`."""
    return votes[votes.groupby(TILE).label.transform("nunique") == 1].drop_duplicates(TILE)


def notes(votes: pd.DataFrame) -> list[Problem]:
    """Each pair's agreement, and how many tiles were left out."""
    pair_notes = []
    pairs = votes.merge(votes[[*TILE, "reader", "label"]], on=TILE, suffixes=("", "_other"))
    for readers, both in pairs[pairs.reader < pairs.reader_other].groupby(["reader", "reader_other"]):
        score = kappa(both.label, both.label_other, both.patient)
        interval = f" (95% interval {score.low:.2f} to {score.high:.2f})" if np.isfinite(score.low) else ""
        cause = f"Cohen's kappa is {score.value:.2f}{interval} on the {len(both)} tiles that both labelled"
        pair_notes.append(
            Problem("readers " + " and ".join(name or "(unnamed)" for name in readers), cause, blocks=False)
        )
    if disputed := len(votes.drop_duplicates(TILE)) - len(agreed(votes)):
        pair_notes.append(
            Problem(
                "cohort.labels", f"{disputed} tiles have labels that differ, and are left out", blocks=False
            )
        )
    return pair_notes
