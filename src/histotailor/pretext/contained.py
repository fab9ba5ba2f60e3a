"""Ding et al. 2023: does this tile lie inside this region, and which of the two comes first?"""

import numpy as np
import pandas as pd
from torch import Tensor

from histotailor.pretext.stacked import StackedOptions, StackedViews, cells_and_views
from histotailor.training.task import Plan, classification


class ContainedOptions(StackedOptions):
    order: bool = True  # False is the two-class task of the paper's Table 4


class Contained(StackedViews):
    """Does the tile lie inside the region?

    The target is 2 × (the region comes first) + (the tile is inside).
    """

    Options = ContainedOptions

    @property
    def answers(self) -> list[str]:
        orders = ["tile first", "region first"][: 1 + self.options.order]
        return [f"{place}, {order}" for order in orders for place in ("outside", "inside")]

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        tiles, views = cells_and_views(index)
        others = other_regions(pd.factorize(index.patient)[0][tiles], views, rng)
        inside = (rng.random(len(tiles)) < 0.5) | (others == views)
        swapped = (rng.random(len(tiles)) < 0.5) & self.options.order
        pairs = np.stack([tiles, np.where(inside, views, others)], 1)
        return Plan(np.where(swapped[:, None], pairs[:, ::-1], pairs), 2 * swapped + inside)

    def metrics(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        # The order is easy, so plain accuracy flatters.
        inside = logits.softmax(1)[:, 1::2].sum(1) > 0.5
        return classification(logits, targets) | {"inside_accuracy": (inside == targets % 2).float().mean()}


def other_regions(patients: np.ndarray, regions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each tile, the region of a random tile of the same patient that lies in another region.

    Drawing tiles, not regions, keeps a half-empty region as rare among negatives as among positives.
    A patient with one region borrows from the others.
    """
    order = np.lexsort((regions, patients))
    by_patient, by_region = patients[order], (patients * (regions.max(initial=0) + 1) + regions)[order]
    start, end = (np.searchsorted(by_patient, by_patient, side) for side in ("left", "right"))
    region_start, region_end = (np.searchsorted(by_region, by_region, side) for side in ("left", "right"))
    region_size = region_end - region_start
    alone = end - start == region_size
    start, end = np.where(alone, 0, start), np.where(alone, len(order), end)
    drawn = start + rng.integers(np.maximum(end - start - region_size, 1))
    drawn = (drawn + region_size * (drawn >= region_start)) % max(len(order), 1)
    return regions[order][drawn][np.argsort(order)]
