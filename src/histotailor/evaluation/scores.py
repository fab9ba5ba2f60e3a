"""Scores, from the predictions table alone."""

import numpy as np
import pandas as pd

FIT = ["method", "protocol", "budget", "fold"]
MACRO = "macro"


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def with_probabilities(tiles: pd.DataFrame, probabilities: np.ndarray, classes: list[str]) -> pd.DataFrame:
    probabilities = probabilities.astype(np.float32)
    columns = dict(zip(probability_columns(classes), probabilities.T, strict=True))
    return tiles.assign(predicted=np.array(classes)[probabilities.argmax(1)], **columns)


def numbers(labels: pd.Series, classes: list[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(labels)


def class_scores(truth: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """Each class's scores. A class with no tiles has none: it is missing, not zero."""
    counts = np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)
    right, called = counts.diagonal(), counts.sum(0)
    tiles = np.where(counts.any(1), counts.sum(1), np.nan)
    precision = np.where(counts.any(1), right / np.maximum(called, 1), np.nan)
    return {"f1": 2 * right / (tiles + called), "precision": precision, "recall": right / tiles}


def macro_f1(truth: np.ndarray, predicted: np.ndarray, classes: int) -> float:
    return float(np.nanmean(class_scores(truth, predicted, classes)["f1"]))


def score(predictions: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """A row for each fit, split and class, and one for the mean over the classes that have tiles."""
    tables = []
    for keys, tiles in predictions.groupby([*FIT, "split"], sort=False):
        scores = class_scores(numbers(tiles.label, classes), numbers(tiles.predicted, classes), len(classes))
        counts = tiles.groupby("label").patient.agg(["size", "nunique"]).reindex(classes, fill_value=0)
        table = dict(zip([*FIT, "split"], keys, strict=True)) | {"class": [*classes, MACRO]}
        table |= {name: [*values, np.nanmean(values)] for name, values in scores.items()}
        table["tiles"] = [*counts["size"], len(tiles)]
        table["patients"] = [*counts["nunique"], tiles.patient.nunique()]
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)
