"""Within-class covariance normalisation (WCCN), in which a class is one tile and its variants.

The directions in which a tile's variants differ tell of colour and orientation, so they are shrunk.
Finding them takes no labels.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import scipy
from safetensors.numpy import load_file, save_file

FLOOR = 0.1  # of the mean variance: added to each, so that no direction is magnified without end


class Whitening(NamedTuple):
    """A linear map after the stored features. It scales each feature, and then shrinks some directions."""

    scale: np.ndarray  # [features]
    directions: np.ndarray  # [directions, features]: orthogonal, and as long as the root of the share removed

    @classmethod
    def standardising(cls, features: np.ndarray) -> Self:
        """One that only gives each of the features [N, features] a variance of one."""
        spread = features.std(0, dtype=float)
        is_constant = spread <= 1e-7 * np.abs(features).max(0)
        return cls(1 / np.where(is_constant, 1, spread), np.zeros((0, features.shape[1]), np.float32))

    @classmethod
    def learn(cls, variants: np.ndarray) -> Self:
        """From the features [N, variants, features] of unlabelled tiles."""
        means = variants.mean(1)
        scale = cls.standardising(means).scale.astype(np.float32)
        # Helmert's contrasts have the covariance of the differences from the mean, in one row fewer.
        contrasts = scipy.linalg.helmert(variants.shape[1]).astype(np.float32) @ (variants * scale)
        variances, directions = _principal_axes(contrasts.reshape(-1, len(scale)))
        floor = FLOOR * variances.sum() / len(scale)
        removed = 1 - np.sqrt(floor / (variances + floor))
        unscaled = cls(scale, (directions * np.sqrt(removed)[:, None]).astype(np.float32))
        return unscaled._replace(scale=scale / (np.sqrt(unscaled.apply(means).var(0).mean()) or 1))

    def apply(self, features: np.ndarray) -> np.ndarray:
        """[N, features] to the same shape."""
        return self._shrunk(features * self.scale.astype(features.dtype))

    def folded(self, weight: np.ndarray) -> np.ndarray:
        """The weights [classes, features] that do to stored features what these do to whitened ones."""
        return self._shrunk(weight) * self.scale

    def _shrunk(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self.directions.T @ self.directions

    def save(self, path: Path) -> None:
        save_file(
            {name: np.ascontiguousarray(part, np.float32) for name, part in self._asdict().items()}, path
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums of squares [K] and unit axes [K, features], by way of the smaller of the two Gram matrices."""
    is_wide = len(rows) < rows.shape[1]
    variances, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = variances > 1e-7 * variances[-1]
    variances, vectors = variances[kept], vectors[:, kept].T
    return variances, vectors @ rows / np.sqrt(variances)[:, None] if is_wide else vectors
