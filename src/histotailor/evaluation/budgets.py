"""Which labels a budget may use, and which are scored. Every method gets the same ones."""

import numpy as np
import pandas as pd

from histotailor.evaluation.settings import SamplingSettings
from histotailor.problems import refusal
from histotailor.store import stable_fraction

LEARNING = ["train", "validation"]


def _shuffled(tiles: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The tiles in a random order. Adding a tile does not change the order of the others."""
    keys = [
        stable_fraction("budget", seed, *tile) for tile in zip(tiles.source, tiles.x, tiles.y, strict=True)
    ]
    return tiles.iloc[np.argsort(keys, kind="stable")]


def held_out_rows(tiles: pd.DataFrame, sampling: SamplingSettings, seed: int) -> pd.DataFrame:
    """The test and external rows of one fold's tiles: all, or the most that keep the ratio and the cap."""
    kept = [tiles[:0]]
    for _, rows in _shuffled(tiles[~tiles.split.isin(LEARNING)], seed).groupby("split"):
        if sampling.ratio:
            sizes = rows.label.value_counts()
            shares = pd.Series(sampling.ratio)[sizes.index]
            shares /= shares.sum()
            total = min((sizes / shares).min(), sampling.test_tiles or np.inf)
            rows = rows[rows.groupby("label").cumcount() < rows.label.map((shares * total).round())]
        kept.append(rows if sampling.ratio else rows[: sampling.test_tiles])
    return pd.concat(kept).sort_index()


def budget_subsets(
    tiles: pd.DataFrame, budgets: list[int | str], sampling: SamplingSettings, seed: int
) -> dict[str, pd.DataFrame]:
    """For each budget, from small to large, the training and validation rows of one fold's tiles.

    A percentage keeps the classes' proportions. A count comes as near as the labels allow to
    `sampling.ratio`, or to equal classes if there is none. Each budget includes the smaller ones.
    """
    tiles = _shuffled(tiles[tiles.split.isin(LEARNING)], seed)
    for name, reference_class in sampling.undersample.items():
        limit = tiles.split.map(tiles.split[tiles.label == reference_class].value_counts()).fillna(len(tiles))
        tiles = tiles[(tiles.label != name) | (tiles.groupby(["label", "split"]).cumcount() < limit)]

    # Within a class, training and validation tiles alternate in their proportion, training first.
    groups = tiles.groupby(["label", "split"])
    tiles = tiles.iloc[
        np.lexsort((tiles.split != "train", groups.cumcount() / groups.label.transform("size")))
    ]
    rank, size = tiles.groupby("label").cumcount(), tiles.groupby("label").label.transform("size")
    weight = tiles.label.map(sampling.ratio) if sampling.ratio else 1

    def count(budget: int | str) -> int:
        return budget if isinstance(budget, int) else round(len(tiles) * float(budget.rstrip("%")) / 100)

    chosen = np.zeros(len(tiles), bool)
    rows_by_budget = {}
    for budget in sorted(budgets, key=count):
        if count(budget) > len(tiles):
            cause = f"{budget} is more than the {len(tiles)} labels available for training and validation"
            raise refusal("budgets", cause, "Lower it, or label more tiles.")
        priority = rank / weight if isinstance(budget, int) else rank / size
        chosen[np.lexsort((priority, ~chosen))[: count(budget)]] = True
        if tiles.split[chosen].nunique() < 2:
            cause = f"{budget} leaves too few labels ({chosen.sum()}) to both train and validate"
            raise refusal("budgets", cause, "Raise it, or label more tiles.")
        rows_by_budget[str(budget)] = tiles[chosen].sort_index()
    return rows_by_budget
