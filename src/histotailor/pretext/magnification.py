"""Koohbanani et al.'s tasks, as Ding et al. 2023 use them: at which magnification are these views?"""

from itertools import permutations

import numpy as np
import pandas as pd

from histotailor.pretext.base import rows_at_same_place, with_tissue
from histotailor.pretext.stacked import StackedViews
from histotailor.training.task import Plan


class Magnification(StackedViews):
    """Which field does this one view show?"""

    tiles = "zooms"

    @property
    def stacked(self) -> int:
        return 1

    @property
    def orders(self) -> np.ndarray:
        """For each target, the fields of the sample's views."""
        return np.array(list(permutations(range(len(self.context.fields_um)), self.stacked)))

    @property
    def answers(self) -> list[str]:
        fields = self.context.fields_um
        return [", ".join(f"{fields[field]:g}" for field in order) + " µm" for order in self.orders]

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        count, cells = len(self.context.fields_um), index.cell.to_numpy()
        narrowest = np.flatnonzero(cells == 0)
        points = np.stack([rows_at_same_place(index, narrowest, cells == field) for field in range(count)], 1)
        # A point goes whole if any of its views is blank, so that blankness favours no field.
        points = points[with_tissue(index)[points].all(1)].repeat(count // self.stacked, 0)
        targets = rng.integers(len(self.orders), size=len(points))
        return Plan(np.take_along_axis(points, self.orders[targets], 1), targets)


class JigMag(Magnification):
    """In which order do all of a point's views come?"""

    @property
    def stacked(self) -> int:
        return len(self.context.fields_um)
