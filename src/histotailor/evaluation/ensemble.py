"""Ding's ensemble: a weighted mean of probabilities, with weights searched on validation tiles."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from histotailor.evaluation.scores import macro_f1, numbers, probability_columns, with_probabilities

STEPS = 10
# There are 3,003 weightings of six members, and 92,378 of ten.
MOST_SEARCHED = 6


def weightings(members: int) -> Iterator[np.ndarray]:
    """Every way to share a weight of 1 in tenths."""
    for tenths in combinations_with_replacement(range(members), STEPS):
        yield np.bincount(tenths, minlength=members) / STEPS


def search(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Weights for probabilities [members, N, classes]: the best macro F1, then the least log loss."""
    of_truth = probabilities[:, np.arange(len(truth)), truth]

    def merit(weights: np.ndarray) -> tuple[float, float]:
        predicted = np.tensordot(weights, probabilities, 1).argmax(1)
        f1 = macro_f1(truth, predicted, probabilities.shape[2])
        return round(f1, 12), np.log(weights @ of_truth + 1e-12).mean()

    if len(probabilities) <= MOST_SEARCHED:
        return max(weightings(len(probabilities)), key=merit)
    tenths = np.zeros(len(probabilities))
    for _ in range(STEPS):  # give each tenth in turn to the member that then does most good
        tenths = max(tenths + np.eye(len(tenths)), key=lambda counts: merit(counts / counts.sum()))
    return tenths / STEPS


def combine(
    members: list[pd.DataFrame], classes: list[str], equal: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """The ensemble's predictions and weights, from its members' predictions of the same tiles."""
    tiles, weights = members[0], np.full(len(members), 1 / len(members))
    probabilities = np.stack([member[probability_columns(classes)].to_numpy(float) for member in members])
    if not equal:
        validation = (tiles.split == "validation").to_numpy()
        weights = search(probabilities[:, validation], numbers(tiles.label[validation], classes))
    return with_probabilities(tiles, np.tensordot(weights, probabilities, 1), classes), weights
