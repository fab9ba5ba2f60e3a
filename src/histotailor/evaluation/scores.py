"""Scores, from the predictions table alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

FIT = ["method", "protocol", "budget", "fold"]
MACRO = "macro"
SCORES = ["f1", "precision", "recall", "specificity", "balanced_accuracy", "auc"]
MOST_GROUPS = 20  # a column with more values holds ids or measurements


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def with_probabilities(tiles: pd.DataFrame, probabilities: np.ndarray, classes: list[str]) -> pd.DataFrame:
    probabilities = probabilities.astype(np.float32)
    columns = dict(zip(probability_columns(classes), probabilities.T, strict=True))
    return tiles.assign(predicted=np.array(classes)[probabilities.argmax(1)], **columns)


def class_indices(labels: pd.Series, classes: list[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(labels)


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts [true class, predicted class]."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def divide_or_nan(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and NaN where `whole` is zero."""
    return part / np.where(whole > 0, whole, np.nan)


def mean_present(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return divide_or_nan(np.nansum(values, axis), np.isfinite(values).sum(axis))


def f1(right: np.ndarray, tiles: np.ndarray, called: np.ndarray) -> np.ndarray:
    """F1 from a class's true positives (`right`), true tiles (`tiles`) and predicted tiles (`called`)."""
    return divide_or_nan(2 * right, (tiles + called) * (tiles > 0))


def macro_f1(counts: np.ndarray) -> float:
    """The mean F1 of the classes that have tiles, from a confusion matrix."""
    return float(mean_present(f1(counts.diagonal(), counts.sum(1), counts.sum(0))))


def class_scores(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Each class's one-vs-rest scores. A class with no tiles has only its specificity.

    The AUC is the Mann-Whitney U statistic, divided by the number of pairs.
    """
    classes = probabilities.shape[1]
    counts = confusion(truth, probabilities.argmax(1), classes)
    true_positives, tiles, predicted_counts = counts.diagonal(), counts.sum(1), counts.sum(0)
    negatives = len(truth) - tiles
    recall = divide_or_nan(true_positives, tiles)
    specificity = 1 - divide_or_nan(predicted_counts - true_positives, negatives)
    rank_sums = np.bincount(
        truth, scipy.stats.rankdata(probabilities, axis=0)[np.arange(len(truth)), truth], classes
    )
    return {
        "f1": f1(true_positives, tiles, predicted_counts),
        "precision": divide_or_nan(true_positives, np.maximum(predicted_counts, 1) * (tiles > 0)),
        "recall": recall,
        "specificity": specificity,
        "balanced_accuracy": (recall + specificity) / 2,
        "auc": divide_or_nan(rank_sums - tiles * (tiles + 1) / 2, tiles * negatives),
    }


def score(predictions: pd.DataFrame, classes: list[str], by: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each fit, split, group and class, and one for the mean over the classes that have tiles."""
    keys = [*FIT, "split", *by]
    truth, patients = class_indices(predictions.label, classes), pd.factorize(predictions.patient)[0]
    probabilities = predictions[probability_columns(classes)].to_numpy()
    records = []
    for key, rows in sorted(predictions.groupby(keys).indices.items(), key=lambda group: group[1][0]):
        scores = class_scores(truth[rows], probabilities[rows])
        tiles = np.bincount(truth[rows], minlength=len(classes))
        macro = {name: mean_present(values[tiles > 0]) for name, values in scores.items()}
        macro["balanced_accuracy"] = macro["recall"]
        for number, name in enumerate(classes):
            class_patients = np.unique(patients[rows][truth[rows] == number])
            records.append(
                (*key, name, *(scores[kind][number] for kind in SCORES), tiles[number], len(class_patients))
            )
        all_patients = np.unique(patients[rows])
        records.append((*key, MACRO, *(float(macro[kind]) for kind in SCORES), len(rows), len(all_patients)))
    return pd.DataFrame(records, columns=[*keys, "class", *SCORES, "tiles", "patients"])


def by_group(predictions: pd.DataFrame, groups: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """Scores for each site, and each value of the `groups` of cohort.Cohort, outside validation."""
    tiles = predictions[predictions.split != "validation"]
    parts = [tiles.assign(column="site", value=tiles.site)[tiles.site != ""]]
    for _, values in groups.groupby("column"):
        if values.value.nunique() <= MOST_GROUPS:
            tile_values = (
                values.dropna(subset="x").astype({"x": int, "y": int}).drop_duplicates(["path", "x", "y"])
            )
            file_values = values[values.x.isna()].drop(columns=["x", "y"]).drop_duplicates("path")
            both = pd.concat(
                [tiles.merge(tile_values, on=["path", "x", "y"]), tiles.merge(file_values, on="path")]
            )
            parts.append(both.drop_duplicates([*FIT, "path", "x", "y"]))
    return pd.concat([score(part, classes, ["column", "value"]) for part in parts], ignore_index=True)
