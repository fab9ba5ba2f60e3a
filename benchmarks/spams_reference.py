"""Vahadane's separation by SPAMS, as Ding et al. ran it, and the objective that both sides minimise."""

import time
from pathlib import Path

import numpy as np
import spams
from skimage.color import rgb2lab

from histotailor.slides import Slide, grid
from histotailor.slides.image import TileImage
from histotailor.slides.tissue import Tissue

SPARSITY = 0.01


def real_tiles(data: Path, each: int, seed: int = 0) -> dict[str, np.ndarray]:
    """uint8 [N, 224, 224, 3] from each kind of real data."""
    rng = np.random.default_rng(seed)
    lung = []
    for path in sorted(data.glob("slides/lung-*-20x.tif")):
        with Slide(path) as slide:
            tissue, side = Tissue.find(slide), 512 / slide.mpp
            corners = grid.anchored(tissue.bounds(), side)
            lung += [slide.read(x, y, 512, 224) for x, y in corners[tissue.share(corners, side) > 0.3]]
    tiles = {"lung": rng.permutation(np.stack(lung))[:each]}
    for name in ("colon", "prostate"):
        paths = rng.choice(sorted(data.glob(f"{name}/*/*.jpg")), each, replace=False)
        tiles[name] = np.stack([TileImage(path).read(224) for path in paths])
    return tiles


def densities(tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Optical densities [3, P] of all pixels, and of those with tissue."""
    light = np.clip(tile / np.percentile(tile, 90), 1 / 255, 1)
    density = -np.log(light.reshape(-1, 3).T)
    return np.asfortranarray(density), np.asfortranarray(density[:, rgb2lab(light)[..., 0].ravel() < 90])


def dictionary(tissue: np.ndarray) -> np.ndarray:
    options = {"mode": 2, "modeD": 0, "posAlpha": True, "posD": True, "verbose": False, "numThreads": 1}
    return spams.trainDL(tissue, K=2, lambda1=SPARSITY, iter=50, **options)


def lasso(density: np.ndarray, stains: np.ndarray) -> np.ndarray:
    stains = np.asfortranarray(stains, dtype=float)
    return spams.lasso(density, D=stains, mode=2, lambda1=SPARSITY, pos=True, numThreads=1).toarray()


def objective(tissue: np.ndarray, stains: np.ndarray) -> float:
    amounts = lasso(tissue, stains)
    return 0.5 * np.square(tissue - stains @ amounts).sum() + SPARSITY * amounts.sum()


def timed(tiles: np.ndarray) -> tuple[int, float, list[np.ndarray]]:
    """The count, the seconds of its two solver calls alone, and the vectors."""
    prepared, start = [densities(tile) for tile in tiles], time.perf_counter()
    found = [dictionary(tissue) for _, tissue in prepared]
    for (density, _), stains in zip(prepared, found, strict=True):
        lasso(density, stains)
    return len(tiles), time.perf_counter() - start, found
