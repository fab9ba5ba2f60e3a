"""Ding et al. 2023: which cell of this region is this tile?"""

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn.functional import one_hot

from histotailor.pretext.stacked import StackedViews, cells_and_views
from histotailor.training.augment import mirror
from histotailor.training.task import Plan


class Grid(StackedViews):
    """Which cell of the region is the tile?

    The target is the cell's number, row by row.
    """

    @property
    def answers(self) -> list[str]:
        numbers = range(1, self.context.cells + 1)
        return [f"row {row}, column {column}" for row in numbers for column in numbers]

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        return cell_plan(index)

    def mirrored(self, targets: Tensor, symmetry: Tensor) -> Tensor:
        return mirrored_cells(targets, symmetry, self.context.cells)


def cell_plan(index: pd.DataFrame) -> Plan:
    tiles, views = cells_and_views(index)
    return Plan(np.stack([tiles, views], 1), index.cell.to_numpy(np.int64)[tiles])


def mirrored_cells(numbers: Tensor, symmetry: Tensor, cells: int) -> Tensor:
    """Where those cells are once their regions of cells × cells have been mirrored."""
    marked = one_hot(numbers, cells**2).unflatten(1, (cells, -1))
    return mirror(marked, symmetry).flatten(1).argmax(1)
