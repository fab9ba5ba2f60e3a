"""Which labels a budget may use. Every method gets the same ones."""

import numpy as np
import pandas as pd

from histotailor.problems import refusal
from histotailor.store import lottery

LEARNING = ["train", "validation"]


def subsets(
    tiles: pd.DataFrame, budgets: list[int | str], undersample: dict[str, str], seed: int
) -> dict[str, pd.DataFrame]:
    """For each budget, from small to large, the training and validation rows of one fold's tiles.

    A share keeps the classes' proportions, and a count is as even over them as they allow. Each budget
    holds the ones before it.
    """
    tiles = tiles[tiles.split.isin(LEARNING)]
    lots = [lottery("budget", seed, *tile) for tile in zip(tiles.source, tiles.x, tiles.y, strict=True)]
    tiles = tiles.iloc[np.argsort(lots, kind="stable")]
    for name, like in undersample.items():
        limit = tiles.split.map(tiles.split[tiles.label == like].value_counts()).fillna(len(tiles))
        tiles = tiles[(tiles.label != name) | (tiles.groupby(["label", "split"]).cumcount() < limit)]

    # Within a class, training and validation tiles alternate in their proportion, training first.
    groups = tiles.groupby(["label", "split"])
    tiles = tiles.iloc[
        np.lexsort((tiles.split != "train", groups.cumcount() / groups.label.transform("size")))
    ]
    rank, size = tiles.groupby("label").cumcount(), tiles.groupby("label").label.transform("size")

    def count(budget: int | str) -> int:
        return budget if isinstance(budget, int) else round(len(tiles) * float(budget.rstrip("%")) / 100)

    chosen = np.zeros(len(tiles), bool)
    result = {}
    for budget in sorted(budgets, key=count):
        if count(budget) > len(tiles):
            cause = f"{budget} is more than the {len(tiles)} labels available for training and validation"
            raise refusal("budgets", cause, "Lower it, or label more tiles.")
        priority = rank if isinstance(budget, int) else rank / size
        chosen[np.lexsort((priority, ~chosen))[: count(budget)]] = True
        if tiles.split[chosen].nunique() < 2:
            cause = f"{budget} leaves too few labels ({chosen.sum()}) to both train and validate"
            raise refusal("budgets", cause, "Raise it, or label more tiles.")
        result[str(budget)] = tiles[chosen].sort_index()
    return result
