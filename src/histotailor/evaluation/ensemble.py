"""Ding's ensemble: a weighted mean of probabilities, with weights searched on validation tiles."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd

from histotailor.evaluation.scores import (
    class_indices,
    confusion,
    macro_f1,
    probability_columns,
    with_probabilities,
)

STEPS = 10
# There are 3,003 weightings of six members, and 92,378 of ten.
MOST_SEARCHED = 6


class WeightedMember(NamedTuple):
    """A member of an ensemble."""

    method: str
    protocol: str
    weight: float


def member_protocols(protocols: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
    """Maps each ensemble's protocol to the protocol under which each member joins it.

    There is an ensemble for each protocol that two members share. No member is ever left out: one that lacks
    the ensemble's protocol joins under the first protocol that it has.
    """
    counts = Counter(protocol for offered in protocols.values() for protocol in offered)
    shared = [protocol for protocol, count in counts.items() if count >= min(2, len(protocols))]
    return {
        protocol: {
            name: protocol if protocol in offered else offered[0] for name, offered in protocols.items()
        }
        for protocol in shared or list(counts)[:1]
    }


def weightings(members: int) -> Iterator[np.ndarray]:
    """Every way to share a weight of 1 in tenths."""
    for tenths in combinations_with_replacement(range(members), STEPS):
        yield np.bincount(tenths, minlength=members) / STEPS


def search(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Weights for probabilities [members, N, classes]: the best macro F1, then the least log loss.

    Up to MOST_SEARCHED members, this is a grid search in tenths. With more, it is greedy ensemble selection
    with replacement.
    """
    classes, likelihoods = probabilities.shape[2], probabilities[:, np.arange(len(truth)), truth]
    # Where all members agree, so does every weighting.
    votes = probabilities.argmax(2)
    is_disputed = (votes != votes[0]).any(0)
    settled = confusion(truth[~is_disputed], votes[0, ~is_disputed], classes)
    disputed, answers = probabilities.compress(is_disputed, 1), truth[is_disputed]

    def score(weights: np.ndarray) -> float:
        counts = settled + confusion(answers, np.tensordot(weights, disputed, 1).argmax(1), classes)
        return round(macro_f1(counts), 12)

    def best(candidates: list[np.ndarray]) -> np.ndarray:
        scores = np.array([score(weights / weights.sum()) for weights in candidates])
        tied = [candidates[number] for number in np.flatnonzero(scores == scores.max())]
        return max(tied, key=lambda weights: np.log(weights / weights.sum() @ likelihoods + 1e-12).mean())

    if len(probabilities) <= MOST_SEARCHED:
        return best(list(weightings(len(probabilities))))
    tenths = np.zeros(len(probabilities))
    for _ in range(STEPS):  # give each tenth in turn to the member that then does most good
        tenths = best(list(tenths + np.eye(len(tenths))))
    return tenths / STEPS


def combine(
    members: list[pd.DataFrame], classes: list[str], equal: bool = False
) -> tuple[pd.DataFrame, np.ndarray]:
    """The ensemble's predictions and weights, from its members' predictions of the same tiles."""
    tiles, weights = members[0], np.full(len(members), 1 / len(members))
    probabilities = np.stack([member[probability_columns(classes)].to_numpy(float) for member in members])
    if not equal:
        validation = (tiles.split == "validation").to_numpy()
        weights = search(probabilities[:, validation], class_indices(tiles.label[validation], classes))
    return with_probabilities(tiles, np.tensordot(weights, probabilities, 1), classes), weights
