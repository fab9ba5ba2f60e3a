"""How every reader is timed: the same tiles of 512 µm at 224 px, on one core."""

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
