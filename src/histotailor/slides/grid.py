"""Grid arithmetic, in level-0 pixels. A `side` is a square's width and height, or one number for both."""

import numpy as np

Side = np.ndarray | float


def squares(columns: range, rows: range, side: Side) -> np.ndarray:
    """Corners [N, 2] of squares of the grid that starts at (0, 0), row by row."""
    return np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2) * side


def anchored(bounds: tuple[float, ...], side: Side) -> np.ndarray:
    """The squares of the grid from (0, 0) that meet a box. Labelled tiles lie on this grid."""
    first, last = (
        np.floor(np.divide(bounds[:2], side)).astype(int),
        np.ceil(np.divide(bounds[2:], side)).astype(int),
    )
    return np.round(squares(range(first[0], last[0]), range(first[1], last[1]), side)).astype(np.int64)


def centred(bounds: tuple[float, ...], side: Side) -> np.ndarray:
    """The fewest squares that cover a box, centred on it."""
    start, size = np.array(bounds[:2]), np.subtract(bounds[2:], bounds[:2])
    counts = np.ceil(size / side).astype(int)
    corners = squares(range(counts[0]), range(counts[1]), side) + start - (counts * side - size) / 2
    return np.round(corners).astype(np.int64)


def cut(image: np.ndarray, cells: int) -> np.ndarray:
    """Cuts [cells × H, cells × W, ...] into [cells², H, W, ...], row by row."""
    size = len(image) // cells
    blocks = image.reshape(cells, size, cells, size, *image.shape[2:]).swapaxes(1, 2)
    return blocks.reshape(cells * cells, size, size, *image.shape[2:])
