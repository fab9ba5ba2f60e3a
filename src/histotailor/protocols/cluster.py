"""Dercksen et al. 2019: k-means on unlabelled tiles' features, and a majority vote in each cluster."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from histotailor.models.heads import NearestCentreHead, nearest_centre, save_head
from histotailor.problems import refusal
from histotailor.protocols.base import HEAD, EvaluationProtocol, Labels
from histotailor.store import digest

CENTRES = "centres.npy"


class ClusterVote(EvaluationProtocol):
    needs_unlabelled = True

    def cache_key(self, labels: Labels) -> object:
        features, targets = self.features[labels.train.index], labels.train.target.to_numpy()
        return digest(features.tobytes()), targets, self._centres_folder.name, self.inputs.empty_class

    def fit(
        self, labels: Labels, folder: Path, checkpoint: Path, log: Callable[[dict[str, float]], None]
    ) -> None:
        features, targets = self.features[labels.train.index], labels.train.target.to_numpy()
        centres = np.load(self._centres_folder / CENTRES)
        head = majority_vote(centres, features, targets, self.inputs.class_count, self.inputs.empty_class)
        save_head(head, folder / HEAD)

    @cached_property
    def _centres_folder(self) -> Path:
        unlabelled, count, seed = (
            self.inputs.unlabelled_features(),
            self.inputs.kmeans.count,
            self.inputs.seed,
        )
        return self.inputs.store.resumable(
            (unlabelled.tobytes(), count, seed),
            lambda folder: np.save(folder / CENTRES, kmeans_centres(unlabelled, count, seed)),
        )


def kmeans_centres(unlabelled: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[count, features] from features [N, features]."""
    from sklearn.cluster import KMeans  # slow to import

    if len(unlabelled) < count:
        cause = f"{count} clusters are more than the {len(unlabelled)} unlabelled tiles"
        raise refusal("cluster.count", cause, "Lower it, or raise patches.per_slide.")
    return KMeans(count, random_state=seed).fit(unlabelled).cluster_centers_


def majority_vote(
    centres: np.ndarray, features: np.ndarray, targets: np.ndarray, classes: int, empty_class: int | None
) -> NearestCentreHead:
    """A cluster with no label takes `empty_class`, or else the commonest class."""
    votes = np.zeros((len(centres), classes))
    np.add.at(votes, (nearest_centre(features, centres), targets), 1)
    # One more vote, shared, keeps probabilities off 0 and 1. It leans too little to overturn a majority.
    prior = np.ones(classes)
    prior[np.bincount(targets).argmax() if empty_class is None else empty_class] = 2
    votes += prior / prior.sum()
    return NearestCentreHead(centres, votes / votes.sum(1, keepdims=True))
