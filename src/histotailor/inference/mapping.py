"""A slide's map: each tile's class, merged into areas."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from joblib import cpu_count

from histotailor.cohort.settings import UNFAMILIAR
from histotailor.evaluation.scores import with_probabilities
from histotailor.inference.feed import apply, cells_of, reader, require_scale
from histotailor.models.model import Model
from histotailor.problems import refusal
from histotailor.slides.appearance import unfamiliar_reasons
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.training.device import Device


@dataclass(frozen=True)
class SlideMap:
    # A row for each tile: x, y, its cell's column and row, its share of tissue, predicted, each p_CLASS,
    # and why it is unfamiliar, if it is.
    tiles: pd.DataFrame
    classes: list[str]
    cell: np.ndarray  # a cell's width and height, in level-0 pixels
    cell_mm2: float
    bounds: tuple[int, ...]  # of the scanned area
    tissue: Tissue

    @property
    def shown(self) -> pd.Series:
        """Each tile's class, or UNFAMILIAR."""
        return self.tiles.predicted.where(self.tiles.unfamiliar == "", UNFAMILIAR)

    def areas_mm2(self) -> dict[str, float]:
        sums = self.tiles.tissue.groupby(self.shown).sum() * self.cell_mm2
        return {name: round(float(sums.get(name, 0)), 6) for name in (*self.classes, UNFAMILIAR)}

    def outlines(self) -> list[tuple[str, shapely.Polygon]]:
        """Each connected area, in level-0 pixels."""
        found = []
        for name, cells in self.tiles.groupby(self.shown):
            # On whole numbers, neighbours share their edges exactly.
            merged = shapely.union_all(shapely.box(cells.column, cells.row, cells.column + 1, cells.row + 1))
            placed = shapely.transform(merged.simplify(0), lambda points: np.round(points * self.cell))
            parts = shapely.get_parts(placed.intersection(shapely.box(*self.bounds)))
            found += [(name, part) for part in parts if part.area]
        return found


def map_slide(
    model: Model,
    slide: Slide,
    stride: float = 1,
    enlarge: bool = False,
    mask: bytes = b"",
    device: Device | None = None,
) -> SlideMap:
    """`stride` is the step between tiles as a share of a tile: 1, 0.5, 0.25 and so on."""
    card, steps, device = model.card, steps_of(stride), device or Device.choose(workers=cpu_count())
    if any(member.encoder.stain == "ihc" for member in card.members) or UNFAMILIAR in card.classes:
        raise refusal("the model", f"takes IHC, or has a class named '{UNFAMILIAR}', so it cannot map slides")
    size_um, tissue = (
        require_scale(slide, card.size_um, max(model.sizes_px), enlarge),
        Tissue.find(slide, mask),
    )
    cells = cells_of(slide, tissue, size_um, steps)
    probabilities, looks = apply(
        device.place(model),
        cells[["x", "y"]].to_numpy().tolist(),
        reader(slide, size_um),
        model.sizes_px,
        device,
        card.size_px,
        slide.path.name,
    )
    tiles = with_probabilities(cells, probabilities.reshape(len(cells), len(card.classes)), card.classes)
    tiles = tiles.assign(unfamiliar=unfamiliar_reasons(looks, card.familiar)).astype(
        {"predicted": "str", "unfamiliar": "str"}
    )
    cell_um = size_um / steps
    return SlideMap(
        tiles,
        card.classes,
        slide.square_px(cell_um),
        (cell_um / 1000) ** 2,
        (*slide.origin, *slide.end),
        tissue,
    )


def steps_of(stride: float) -> int:
    if not 1 / 16 <= stride <= 1 or abs(1 / stride - round(1 / stride)) > 0.05:
        raise refusal(
            "stride", f"{stride} does not divide a tile", "Give 1, 0.5, 0.33, 0.25 and so on, to 0.0625."
        )
    return round(1 / stride)
