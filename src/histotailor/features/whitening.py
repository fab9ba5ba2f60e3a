"""Within-class covariance normalisation (WCCN), in which a class is one tile and its variants.

The directions in which a tile's variants differ tell of colour and orientation, so they are shrunk.
The directions in which whole tiles then differ most are stretched. Finding either takes no labels.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import scipy
from safetensors.numpy import load_file, save_file

FLOOR = 0.1  # of the mean variance: added to each, so that no direction is magnified without end
STRETCH = 0.25  # a principal component grows by about this power of its variance


class Whitening(NamedTuple):
    """A linear map after the stored features: it scales them, shrinks some directions and stretches others.

    The rows of `shrunk` and of `stretched` are orthogonal, and each one's squared length is the share of a
    vector along it that is removed or added.
    """

    scale: np.ndarray  # [features]
    shrunk: np.ndarray  # [directions, features]
    stretched: np.ndarray  # [directions, features]

    @classmethod
    def standardising(cls, features: np.ndarray) -> Self:
        """One that only gives each of the features [N, features] a variance of one."""
        spread, none = features.std(0, dtype=float), np.zeros((0, features.shape[1]), np.float32)
        is_constant = spread <= 1e-7 * np.abs(features).max(0)
        return cls(1 / np.where(is_constant, 1, spread), none, none)

    @classmethod
    def learn(cls, variants: np.ndarray, tiles: np.ndarray | None = None) -> Self:
        """From the features [N, variants, features] of unlabelled tiles.

        With the `tiles`' own features [N, features], the directions in which tiles differ most are stretched.
        """
        means = variants.mean(1)
        whitening = cls.standardising(means)
        scale = whitening.scale.astype(np.float32)
        # Helmert's contrasts have the covariance of the differences from the mean, in one row fewer.
        contrasts = scipy.linalg.helmert(variants.shape[1]).astype(np.float32) @ (variants * scale)
        variances, axes = _principal_axes(contrasts.reshape(-1, len(scale)))
        floor = FLOOR * variances.sum() / len(scale)
        whitening = whitening._replace(shrunk=_weighted(axes, 1 - np.sqrt(floor / (variances + floor))))
        if tiles is not None:
            variances, axes = _principal_axes(whitening.apply(tiles - tiles.mean(0)))
            gains = (1 + variances / np.median(variances)) ** STRETCH if len(axes) else variances
            whitening = whitening._replace(stretched=_weighted(axes, gains - 1))
        spread = np.sqrt(whitening.apply(means if tiles is None else tiles).var(0).mean())
        return whitening._replace(scale=scale / (spread or 1))

    def apply(self, features: np.ndarray) -> np.ndarray:
        """[N, features] to the same shape."""
        return self._stretch(self._shrink(features * self.scale.astype(features.dtype)))

    def folded(self, weight: np.ndarray) -> np.ndarray:
        """The weights [classes, features] that do to stored features what these do to whitened ones."""
        return self._shrink(self._stretch(weight.astype(np.float32))) * self.scale

    def _shrink(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self.shrunk.T @ self.shrunk

    def _stretch(self, rows: np.ndarray) -> np.ndarray:
        return rows + rows @ self.stretched.T @ self.stretched

    def save(self, path: Path) -> None:
        save_file(
            {name: np.ascontiguousarray(part, np.float32) for name, part in self._asdict().items()}, path
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))


def _weighted(axes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (axes * np.sqrt(shares)[:, None]).astype(np.float32)


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums of squares [K] and unit axes [K, features], by way of the smaller of the two Gram matrices."""
    is_wide = len(rows) < rows.shape[1]
    variances, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = variances > 1e-7 * variances[-1]
    variances, vectors = variances[kept], vectors[:, kept].T
    return variances, vectors @ rows / np.sqrt(variances)[:, None] if is_wide else vectors
