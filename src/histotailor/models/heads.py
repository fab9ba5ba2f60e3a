"""Fitted heads: from features [N, features] to probabilities [N, classes]. They need no torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file


class LinearHead(NamedTuple):
    weight: np.ndarray  # [classes, features]
    bias: np.ndarray  # [classes]

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return softmax(features @ self.weight.T + self.bias)


class NearestCentreHead(NamedTuple):
    """Gives a tile the class shares of the nearest cluster."""

    centres: np.ndarray  # [clusters, features]
    shares: np.ndarray  # [clusters, classes]

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return self.shares[nearest_centre(features, self.centres)]


Head = LinearHead | NearestCentreHead


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def nearest_centre(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    centres = centres.astype(float)
    return (np.square(centres).sum(1) - 2 * features @ centres.T).argmin(1)


def save_head(head: Head, path: Path) -> None:
    save_file({name: np.ascontiguousarray(part, np.float32) for name, part in head._asdict().items()}, path)


def load_head(path: Path) -> Head:
    state = load_file(path)
    return NearestCentreHead(**state) if "centres" in state else LinearHead(**state)
