"""The classes of lung and prostate tissue, as arrangements of air, epithelium and stroma.

All are built of the same cells and stains, and each draws its share of air from a wide range that
overlaps the others'. What tells them apart is architecture.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from histotailor.phantom.fields import Shape, depth_um, mosaic, noise, rounded


class Layout(NamedTuple):
    """Boolean maps. What is neither air nor epithelium is stroma."""

    air: np.ndarray
    epithelium: np.ndarray
    basal: np.ndarray | None = None  # the outer layer of benign glands; only a whole section has it


def _highest(field: np.ndarray, share: float) -> np.ndarray:
    return field > np.quantile(field[::4, ::4], 1 - share)


def _lined(air: np.ndarray, thickness_um: float | np.ndarray) -> Layout:
    return Layout(air, ~air & (depth_um(~air) <= thickness_um))


def _alveoli(rng: Generator, shape: Shape) -> np.ndarray:
    wall, _ = mosaic(rng, shape, rng.uniform(125, 165))
    return rounded(
        _highest(wall + 2 * noise(rng, shape, 70) + noise(rng, shape, 10), rng.uniform(0.35, 0.68)), 5
    )


def non_tumour(rng: Generator, shape: Shape) -> Layout:
    """Alveoli with bare walls."""
    return Layout(_alveoli(rng, shape), np.zeros(shape, bool))


def lepidic(rng: Generator, shape: Shape) -> Layout:
    """The same alveoli, lined by one layer of tumour cells."""
    return _lined(_alveoli(rng, shape), 11 + noise(rng, shape, 12))


def acinar(rng: Generator, shape: Shape) -> Layout:
    """Round and oval glands, set in stroma."""
    wall, centre = mosaic(rng, shape, rng.uniform(72, 92), wobble=0.04)
    lumens = rounded(_highest(wall - 0.6 * centre + 3 * noise(rng, shape, 90), rng.uniform(0.12, 0.3)), 4)
    return _lined(lumens, rng.uniform(13, 17))


def papillary(rng: Generator, shape: Shape) -> Layout:
    """Branching fronds in open space, each a core of stroma under tall cells."""
    gap, centre = mosaic(rng, shape, rng.uniform(78, 100), wobble=0.12)
    stalks = 16 * (noise(rng, shape, 45) - 0.7).clip(0, 1)
    air = ~rounded(_highest(gap - 0.15 * centre + stalks + noise(rng, shape, 12), rng.uniform(0.5, 0.72)), 5)
    return _lined(air, rng.uniform(13, 16))


def micropapillary(rng: Generator, shape: Shape) -> Layout:
    """Small tufts with no core, afloat in spaces."""
    wall, _ = mosaic(rng, shape, rng.uniform(190, 260))
    spaces = rounded(_highest(wall, rng.uniform(0.55, 0.8)), 8)
    gap, centre = mosaic(rng, shape, rng.uniform(34, 44))
    tufts = _highest(gap - 0.4 * centre + 2 * noise(rng, shape, 50), rng.uniform(0.42, 0.62))
    tufts = rounded(tufts & (depth_um(spaces) > 5), 3)
    return Layout(spaces & ~tufts, tufts)


def solid(rng: Generator, shape: Shape) -> Layout:
    """Sheets with no lumen, between septa from which they have shrunk away."""
    wall, _ = mosaic(rng, shape, rng.uniform(190, 260))
    nests = rounded(_highest(wall, rng.uniform(0.6, 0.85)), 8)
    inward = depth_um(nests) + 9 * noise(rng, shape, 110)
    sheets = nests & rounded(_highest(inward * nests, nests.mean() - rng.uniform(0.08, 0.3)), 5)
    return Layout(nests & ~sheets, sheets)


def stroma(rng: Generator, shape: Shape) -> Layout:
    """Muscle and collagen, with a few vessels."""
    return Layout(rounded(_highest(noise(rng, shape, 45), rng.uniform(0.02, 0.1)), 5), np.zeros(shape, bool))


def benign(rng: Generator, shape: Shape) -> Layout:
    """Large glands with folded linings, well apart."""
    wall, _ = mosaic(rng, shape, rng.uniform(150, 190))
    return _lined(
        rounded(_highest(wall + 7 * noise(rng, shape, 22), rng.uniform(0.2, 0.32)), 6), rng.uniform(18, 23)
    )


def tumour(rng: Generator, shape: Shape) -> Layout:
    """Small round glands, crowded together."""
    wall, centre = mosaic(rng, shape, rng.uniform(52, 68), wobble=0.04)
    lumens = rounded(_highest(wall - 0.6 * centre + 3 * noise(rng, shape, 90), rng.uniform(0.08, 0.2)), 3)
    return _lined(lumens, rng.uniform(10, 13))


PATTERNS: dict[str, Callable[[Generator, Shape], Layout]] = {
    "lepidic": lepidic,
    "acinar": acinar,
    "papillary": papillary,
    "micropapillary": micropapillary,
    "solid": solid,
    "non-tumour": non_tumour,
    "stroma": stroma,
    "benign": benign,
    "tumour": tumour,
}
CLASSES = {"lung": list(PATTERNS)[:6], "prostate": list(PATTERNS)[6:]}
