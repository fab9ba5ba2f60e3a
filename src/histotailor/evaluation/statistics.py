"""Is a difference real? The papers' t-tests, and our own intervals and verdict. See docs/comparing.md."""

import math
import warnings
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from histotailor.evaluation.scores import MACRO, class_indices, f1, mean_present
from histotailor.evaluation.settings import ENSEMBLE

ALPHA = 0.05
ENTRY = ["method", "protocol"]
Entry = tuple[str, str]


class Estimate(NamedTuple):
    value: float
    error: float  # the standard error; NaN with one fold or one patient
    freedom: float  # the degrees of freedom of Student's t

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        margin = scipy.stats.t.isf(alpha / 2, self.freedom) * self.error
        return self.value - margin, self.value + margin


@dataclass(frozen=True)
class Replicates:
    """A score, or the difference of two, with replicates that show its noise from folds and patients."""

    folds: np.ndarray  # the score in each fold
    jackknife: np.ndarray  # the mean over the folds, without each patient in turn

    @classmethod
    def of(cls, counts: np.ndarray, headline: int | None = None) -> Self:
        """From counts [3, folds, patients, classes] as `f1` takes them. No headline class means macro F1."""

        def score(totals: np.ndarray) -> np.ndarray:
            return mean_present(f1(*totals)) if headline is None else f1(*totals)[..., headline]

        total = counts.sum(2, keepdims=True)
        return cls(score(total)[:, 0], mean_present(score(total - counts), 0))

    def __sub__(self, other: "Replicates") -> "Replicates":
        return Replicates(self.folds - other.folds, self.jackknife - other.jackknife)

    def estimate(self) -> Estimate:
        folds, jackknife = self.folds[np.isfinite(self.folds)], self.jackknife
        value = float(mean_present(self.folds))
        if min(len(folds), len(jackknife)) < 2:
            return Estimate(value, np.nan, np.nan)
        freedoms = np.array([len(jackknife), len(folds)]) - 1
        # The jackknife variance over patients, and the variance over folds with the Nadeau-Bengio
        # correction for their shared training data. Welch-Satterthwaite gives the sum's degrees of freedom.
        variances = np.array(
            [jackknife.var() * freedoms[0], folds.var(ddof=1) * (1 / len(folds) + 1 / freedoms[1])]
        )
        freedom = (
            variances.sum() ** 2 / (variances**2 / freedoms).sum() if variances.any() else freedoms.min()
        )
        return Estimate(value, np.sqrt(variances.sum()), freedom)


def tally(cells: np.ndarray, truth: np.ndarray, predicted: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Counts [3, folds, patients, classes], for tiles in `cells` numbered fold × patients + patient."""
    kinds = ((truth, truth == predicted), (truth, None), (predicted, None))
    counts = [np.bincount(cells * shape[-1] + which, weights, np.prod(shape)) for which, weights in kinds]
    return np.reshape(counts, (3, *shape))


def interval_of_one(tiles: pd.DataFrame, classes: list[str], name: str) -> tuple[float, float]:
    """The 95% interval of one model's F1 for a class, or of its macro F1, by a jackknife over patients.

    The model is fixed, so only the patients count as a sample.
    """
    patients, patient_ids = pd.factorize(tiles.patient)
    counts = tally(
        patients,
        class_indices(tiles.label, classes),
        class_indices(tiles.predicted, classes),
        (1, len(patient_ids), len(classes)),
    )
    sample, freedom = (
        Replicates.of(counts, None if name == MACRO else classes.index(name)),
        len(patient_ids) - 1,
    )
    low, high = np.clip(
        Estimate(sample.folds[0], np.sqrt(sample.jackknife.var() * freedom), freedom).interval(), 0, 1
    )
    return low, high


def leader(samples: dict[Entry, Replicates]) -> tuple[Entry, bool]:
    """The highest entry, and whether it is the winner.

    It must beat every other in a two-sided test. Only the highest is tested, and it needs all of those
    wins, so picking it from many does not raise the chance of a false winner.
    """
    best = max(samples, key=lambda entry: np.nan_to_num(samples[entry].estimate().value, nan=-1))
    rivals = [sample for entry, sample in samples.items() if entry != best]
    return best, bool(rivals) and all(
        (samples[best] - rival).estimate().interval()[0] > 0 for rival in rivals
    )


def replicates(
    predictions: pd.DataFrame, classes: list[str], headline: str
) -> dict[tuple[str, str], dict[Entry, Replicates]]:
    """Each entry's score for each split and budget. Those of one split and budget are paired."""
    found = {}
    for (split, budget), tiles in predictions.groupby(["split", "budget"], sort=False):
        (folds, fold_names), (patients, patient_ids) = pd.factorize(tiles.fold), pd.factorize(tiles.patient)
        cells, shape = folds * len(patient_ids) + patients, (len(fold_names), len(patient_ids), len(classes))
        truth, predicted = class_indices(tiles.label, classes), class_indices(tiles.predicted, classes)
        headline_index = None if headline == MACRO else classes.index(headline)
        found[split, budget] = {
            entry: Replicates.of(tally(cells[rows], truth[rows], predicted[rows], shape), headline_index)
            for entry, rows in tiles.groupby(ENTRY, sort=False).indices.items()
        }
    return found


def compare(every_samples: dict[tuple[str, str], dict[Entry, Replicates]], headline: str) -> pd.DataFrame:
    """A row for each split, budget and entry: its score, its gap to the leader, and its standing."""
    records = []
    for (split, budget), samples in every_samples.items():
        # The ensemble is made of the others, so it is measured against their leader but does not compete.
        best, wins = leader({entry: sample for entry, sample in samples.items() if entry[0] != ENSEMBLE})
        for entry, sample in samples.items():
            estimate, gap = sample.estimate(), (sample - samples[best]).estimate()
            # The standing uses the Bonferroni correction for all pairs of entries.
            low, high = gap.interval(ALPHA / math.comb(len(samples), 2))
            if entry == best:
                standing = "winner" if wins else "leader"
            elif high < 0 or (wins and entry[0] != ENSEMBLE):
                standing = "behind"
            else:
                standing = "ahead" if low > 0 else "undecided"
            score = (estimate.value, *np.clip(estimate.interval(), 0, 1))
            records.append(
                (
                    split,
                    budget,
                    *entry,
                    headline,
                    *score,
                    gap.value,
                    *np.clip(gap.interval(), -1, 1),
                    standing,
                    len(sample.jackknife),
                )
            )
    measures = ["f1", "low", "high", "gap", "gap_low", "gap_high", "standing", "patients"]
    return pd.DataFrame(records, columns=["split", "budget", *ENTRY, "class", *measures])


def t_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """Paired t-tests over folds between all entries, adjusted by Benjamini and Hochberg's method."""
    family, records = ["split", "budget", "class"], []
    for key, rows in scores[scores.split != "validation"].groupby(family, sort=False):
        table = rows.pivot(index=ENTRY, columns="fold", values="f1").dropna(axis=1)
        if min(table.shape) < 2:
            continue
        firsts, seconds = (
            table.iloc[list(side)] for side in zip(*combinations(range(len(table)), 2), strict=True)
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # entries that agree in every fold have no t
            result = scipy.stats.ttest_rel(firsts.to_numpy(), seconds.to_numpy(), axis=1)
        gaps = firsts.to_numpy() - seconds.to_numpy()
        # Folds that are all one fit, as after a refit on every label, would make any gap look certain.
        can_test = np.ptp(gaps, axis=1) > 1e-12
        adjusted = scipy.stats.false_discovery_control(np.where(can_test, result.pvalue, 1))
        t, p, adjusted = (
            np.where(can_test, each, np.nan) for each in (result.statistic, result.pvalue, adjusted)
        )
        pairs = zip(firsts.index, seconds.index, gaps.mean(1), t, p, adjusted, strict=True)
        records += [(*key, *first, *second, *values) for first, second, *values in pairs]
    others = ["other_method", "other_protocol"]
    return pd.DataFrame(records, columns=[*family, *ENTRY, *others, "difference", "t", "p", "p_adjusted"])
