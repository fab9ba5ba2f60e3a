"""Which tiles are most worth labelling next: greedy facility location on frozen features.

Each tile is weighted by the margin of a linear probe, as in uncertainty sampling.
"""

import numpy as np
import pandas as pd
import scipy

COMPONENTS, DIRECTIONS = 200, 48
WIDTH = 0.5  # of the kernel, in squared distance between unit vectors


def principal_components(features: np.ndarray) -> np.ndarray:
    """The leading principal components of standardised features."""
    centred = (features - features.mean(0)) / features.std(0).clip(1e-6)
    _, axes = scipy.linalg.eigh(centred.T @ centred)
    return (centred @ axes[:, ::-1][:, :COMPONENTS]).astype(np.float32)


def suggest(
    features: np.ndarray, targets: np.ndarray, groups: pd.DataFrame, count: int
) -> tuple[list[int], np.ndarray]:
    """The rows to label, best first, and each row's likeliest class, or −1 while nothing can be guessed.

    `features` come from `principal_components`, and `targets` are −1 where unlabelled. Each pick covers
    the most uncertainty that no label or earlier pick covers, with more weight on classes with few labels.
    Until two classes have labels all tiles weigh alike, and the values of each of `groups` take turns.
    """
    from sklearn.linear_model import LogisticRegression

    known = targets >= 0
    weights, guesses = np.ones(len(targets), np.float32), np.full(len(targets), -1)
    if has_model := len(np.unique(targets[known])) > 1:
        model = LogisticRegression(C=0.01, class_weight="balanced", max_iter=500).fit(
            features[known], targets[known]
        )
        probabilities = model.predict_proba(features)
        second, first = np.sort(probabilities, 1)[:, -2:].T
        rarity = (probabilities / np.bincount(targets[known])[model.classes_]).sum(1)
        weights, guesses = (
            ((1 - first + second) * np.sqrt(rarity)).astype(np.float32),
            model.predict(features),
        )

    units = features[:, :DIRECTIONS] / np.linalg.norm(features[:, :DIRECTIONS], axis=1, keepdims=True).clip(
        1e-9
    )
    free = np.flatnonzero(~known)
    alike = np.exp((units[free] @ units[free].T - 1) * (2 / WIDTH))
    covered = np.exp(((units[free] @ units[known].T).max(1, initial=-9) - 1) * (2 / WIDTH))
    codes = [] if has_model else [pd.factorize(groups[name].iloc[free])[0] for name in groups]
    picks: list[int] = []
    for _ in range(min(count, len(free))):
        allowed = np.ones(len(free), bool)
        allowed[picks] = False
        for code in codes:
            turns = np.bincount(code[picks], minlength=code.max() + 1)[code]
            allowed &= turns == turns[allowed].min()
        gains = np.maximum(alike - covered, 0) @ weights[free]
        picks.append(int(np.where(allowed, gains, -1).argmax()))
        covered = np.maximum(covered, alike[picks[-1]])
    return free[picks].tolist(), guesses
