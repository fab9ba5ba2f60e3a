"""Random fields and point patterns, from which tissue is drawn."""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import cKDTree

# Architecture is laid out at this pixel size, whatever the scanner's.
LAYOUT_MPP = 2.0

Shape = tuple[int, ...]


def stretch(field: np.ndarray, shape: Shape) -> np.ndarray:
    image = Image.fromarray(field.astype(np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def noise(rng: np.random.Generator, shape: Shape, scale_um: float, mpp: float = LAYOUT_MPP) -> np.ndarray:
    """Smooth noise with a standard deviation of about 1, and features about `scale_um` across."""
    return stretch(rng.standard_normal([int(n * mpp / scale_um) + 2 for n in shape], np.float32), shape)


def depth_um(mask: np.ndarray) -> np.ndarray:
    """How far inside the mask each pixel lies."""
    return ndimage.distance_transform_edt(mask) * LAYOUT_MPP


def rounded(mask: np.ndarray, radius_um: float) -> np.ndarray:
    return ndimage.gaussian_filter(mask.astype(np.float32), radius_um / LAYOUT_MPP, truncate=2.5) > 0.5


def mosaic(
    rng: np.random.Generator, shape: Shape, size_um: float, wobble: float = 0.08
) -> tuple[np.ndarray, np.ndarray]:
    """Warped Voronoi cells about `size_um` across.

    Returns each pixel's distance in µm to the nearest wall, and to its cell's centre.
    """
    coarse = (shape[0] // 2 + 1, shape[1] // 2 + 1)
    mpp = 2 * LAYOUT_MPP
    points = np.indices(coarse) * mpp
    for scale, amount in ((2.5, 0.25), (0.45, wobble)):
        points += np.stack([noise(rng, coarse, scale * size_um, mpp) for _ in "yx"]) * amount * size_um
    rows, columns = np.mgrid[-3 : coarse[0] * mpp / size_um + 3, -3 : coarse[1] * mpp / size_um + 3]
    centres = np.stack([rows, columns + rows % 2 / 2], -1).reshape(-1, 2)
    centres = (centres + rng.uniform(-0.32, 0.32, centres.shape)) * size_um
    distances, _ = cKDTree(centres).query(np.moveaxis(points, 0, -1), k=2)
    return stretch((distances[..., 1] - distances[..., 0]) / 2, shape), stretch(distances[..., 0], shape)


def scatter(rng: np.random.Generator, mask: np.ndarray, spacing_um: float) -> np.ndarray:
    """Pixels [N, 2] of the mask, packed at random but never closer than about `spacing_um`."""
    window_px = 2 * round(spacing_um / LAYOUT_MPP) - 1
    free, chosen = mask.copy(), np.zeros_like(mask)
    for _ in range(3):
        priorities = rng.random(mask.shape, np.float32) * free
        chosen |= free & (priorities == ndimage.maximum_filter(priorities, window_px))
        free &= ~ndimage.maximum_filter(chosen, window_px)
    return np.argwhere(chosen)
