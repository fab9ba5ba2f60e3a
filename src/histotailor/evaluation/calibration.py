"""Temperature scaling, fitted on validation tiles. It changes how sure a model is, and never its answer."""

import numpy as np
import pandas as pd
import scipy

from histotailor.evaluation.scores import class_indices, probability_columns
from histotailor.models.card import LEAST_PROBABILITY

BOUNDS = (0.2, 20)


def temperature(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The temperature that minimises the cross-entropy of probabilities [N, classes] for `truth` [N]."""
    logits = np.log(probabilities.clip(LEAST_PROBABILITY))
    # A class that the model never learnt says nothing of how sure it is of the others.
    logits, truth = (part[probabilities[np.arange(len(truth)), truth] > 0] for part in (logits, truth))
    if not len(truth):
        return 1
    # The targets are smoothed as in Platt scaling, since a few right answers do not justify certainty.
    smoothing = (logits > np.log(LEAST_PROBABILITY)) / (len(truth) + 2) / logits.shape[1]
    targets = smoothing + np.eye(logits.shape[1])[truth] * (1 - smoothing.sum(1, keepdims=True))

    def loss(log_temperature: float) -> float:
        return -(targets * scipy.special.log_softmax(logits / np.exp(log_temperature), 1)).sum()

    return round(float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=np.log(BOUNDS)).x)), 3)


def calibrated(tiles: pd.DataFrame, classes: list[str]) -> tuple[pd.DataFrame, dict[int, float]]:
    """The calibrated predictions of one method, protocol and budget, and each fold's temperature.

    One fold validates on too few patients, so all folds' validation tiles are pooled. Where the test patients
    rotate, each fold leaves its own test patients out of that pool.
    """
    columns, is_validation = probability_columns(classes), (tiles.split == "validation").to_numpy()
    raw, truth = tiles[columns].to_numpy(float), class_indices(tiles.label, classes)
    validation_patients, temperature_by_left_out, temperatures = set(tiles.patient[is_validation]), {}, {}
    for fold, patients in tiles.patient.where(~is_validation).groupby(tiles.fold):
        if (left_out := frozenset(validation_patients.intersection(patients))) not in temperature_by_left_out:
            rows = is_validation & ~tiles.patient.isin(left_out).to_numpy()
            temperature_by_left_out[left_out] = temperature(raw[rows], truth[rows])
        temperatures[fold] = temperature_by_left_out[left_out]
    logits = np.log(raw.clip(LEAST_PROBABILITY)) / tiles.fold.map(temperatures).to_numpy()[:, None]
    scaled = scipy.special.softmax(logits, 1).astype(np.float32)
    return tiles.assign(**dict(zip(columns, scaled.T, strict=True))), temperatures
