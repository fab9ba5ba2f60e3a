"""Temperature scaling, fitted on validation tiles. It changes how sure a model is, and never its answer."""

import numpy as np
import pandas as pd
import scipy

from histotailor.evaluation.scores import numbers, probability_columns
from histotailor.models.card import LEAST

BOUNDS = (0.2, 20)


def temperature(probabilities: np.ndarray, truth: np.ndarray) -> float:
    logits = np.log(probabilities.clip(LEAST))
    # A class that the model never learnt says nothing of how sure it is of the others.
    logits, truth = (part[probabilities[np.arange(len(truth)), truth] > 0] for part in (logits, truth))
    if not len(truth):
        return 1
    # As in Platt's method, a few right answers do not justify certainty.
    doubt = (logits > np.log(LEAST)) / (len(truth) + 2) / logits.shape[1]
    targets = doubt + np.eye(logits.shape[1])[truth] * (1 - doubt.sum(1, keepdims=True))

    def loss(power: float) -> float:
        return -(targets * scipy.special.log_softmax(logits / np.exp(power), 1)).sum()

    return round(float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=np.log(BOUNDS)).x)), 3)


def calibrated(tiles: pd.DataFrame, classes: list[str]) -> tuple[pd.DataFrame, float]:
    """One fit's predictions, and its temperature."""
    columns, own = probability_columns(classes), (tiles.split == "validation").to_numpy()
    raw = tiles[columns].to_numpy(float)
    found = temperature(raw[own], numbers(tiles.label[own], classes))
    scaled = scipy.special.softmax(np.log(raw.clip(LEAST)) / found, 1).astype(np.float32)
    return tiles.assign(**dict(zip(columns, scaled.T, strict=True))), found
