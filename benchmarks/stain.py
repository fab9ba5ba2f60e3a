"""Stain separation beside SPAMS, on one core: python benchmarks/stain.py DATA_FOLDER"""

import time
from pathlib import Path

import numpy as np
import spams_reference as reference
import torch
import typer
from threadpoolctl import threadpool_limits

from histotailor.stain import separate


def main(data: Path, tiles: int = 64, repeats: int = 3, seed: int = 1) -> None:
    """SPAMS is timed on its two solver calls alone, and histotailor from pixels to concentrations."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    print("tiles      SPAMS/s  ours/s  ratio (range)     objective ÷ SPAMS's: mean, worst")
    for name, images in reference.real_tiles(data, tiles, seed).items():
        densities = [reference.densities(image) for image in images]
        batch = torch.from_numpy(images).permute(0, 3, 1, 2)
        separate(batch[:2])
        theirs, ours = [], []
        for _ in range(repeats):
            start = time.perf_counter()
            dictionaries = [reference.dictionary(tissue) for _, tissue in densities]
            for (density, _), stains in zip(densities, dictionaries, strict=True):
                reference.lasso(density, stains)
            middle = time.perf_counter()
            found = separate(batch).stains.numpy()
            ours.append(len(images) / (time.perf_counter() - middle))
            theirs.append(len(images) / (middle - start))
        ratios = np.divide(ours, theirs)
        objectives = [
            reference.objective(tissue, mine) / reference.objective(tissue, other)
            for (_, tissue), mine, other in zip(densities, found, dictionaries, strict=True)
        ]
        print(
            f"{name:10} {np.median(theirs):7.0f} {np.median(ours):7.0f}  {np.median(ratios):4.1f} "
            f"({ratios.min():.1f} to {ratios.max():.1f})  {np.mean(objectives):.3f}, {max(objectives):.3f}"
        )


if __name__ == "__main__":
    typer.run(main)
