"""What ours and the peers share: how a reader is timed, and how a map's tiles are named."""

import time
from collections.abc import Callable
from itertools import product

import numpy as np


def timed(read_region: Callable[[int, int], np.ndarray | None], side: int, regions: int) -> tuple:
    """`read_region(x, y)` gives 4 × 4 tiles, each `side` level-0 pixels wide."""
    start = time.perf_counter()
    for y, x in product(range(0, regions * 4 * side, 4 * side), repeat=2):
        last = read_region(x, y)
    seconds = time.perf_counter() - start
    blocks = None if last is None else last[..., :3].reshape(56, 16, 56, 16, 3).mean((1, 3)).tolist()
    return 16 * regions**2, seconds, blocks


def by_tile(slide: str, corners: object, values: object) -> dict[str, float]:
    """The values, by their slide, column and row. `corners` [N, 2] are in widths of a tile."""
    cells = np.round(np.asarray(corners)).astype(int).tolist()
    return {f"{slide} {x} {y}": float(value) for (x, y), value in zip(cells, np.asarray(values), strict=True)}
