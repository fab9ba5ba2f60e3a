"""A slide's map: each tile's class, merged into areas."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort.files import file_fingerprint
from histotailor.cohort.settings import UNFAMILIAR
from histotailor.features.store import FeatureStore
from histotailor.inference.predictor import TilePredictor
from histotailor.inference.slide_places import require_scale, slide_places, steps_of
from histotailor.models.model import Model
from histotailor.problems import refusal
from histotailor.slides.masks import MaskStore, tissue_grid
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.training.hardware import Hardware, usable_cores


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
    mask_warnings: list[str]

    @property
    def shown(self) -> pd.Series:
        """Each tile's class, or UNFAMILIAR."""
        return self.tiles.predicted.where(self.tiles.unfamiliar == "", UNFAMILIAR)

    def areas_mm2(self) -> dict[str, float]:
        sums = self.tiles.tissue.groupby(self.shown).sum() * self.cell_mm2
        return {name: round(float(sums.get(name, 0)), 6) for name in (*self.classes, UNFAMILIAR)}

    def summary(self) -> dict[str, object]:
        """What the tables of slides and patients keep of it: see `SlideSummary`."""
        return {"areas": self.areas_mm2(), "doubts": self.mask_warnings}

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
    store: str | Path | None = None,
) -> SlideMap:
    """`stride` is the step between tiles as a share of a tile: 1, 0.5, 0.25 and so on.

    With a folder as `store`, the slide's mask and features are kept there, and a model with the same
    encoder maps it again without reading a pixel.
    """
    with nullcontext(store) if store else tempfile.TemporaryDirectory() as folder:
        mapper = SlideMapper(model, Path(folder), Hardware(workers=usable_cores()))
        return mapper.map(slide, stride, enlarge, mask)


class SlideMapper:
    """Maps slides with one model. `folder` keeps their masks and features."""

    def __init__(self, model: Model, folder: Path, hardware: Hardware) -> None:
        self.model, self._folder = model, folder
        self.predictor = TilePredictor(model, FeatureStore(folder / "features"), hardware)

    def map(
        self, slide: Slide, stride: float, enlarge: bool, given_mask: bytes, masks: MaskStore | None = None
    ) -> SlideMap:
        card, steps = self.model.card, steps_of(stride)
        if any(member.encoder.stain == "ihc" for member in card.members) or UNFAMILIAR in card.classes:
            cause = f"takes IHC, or has a class named '{UNFAMILIAR}', so it cannot map slides"
            raise refusal("the model", cause)
        size_um = require_scale(slide, card.size_um, max(self.model.sizes_px), enlarge)
        source = file_fingerprint(slide.path, is_slide=True)
        mask = (masks or MaskStore(self._folder / "masks", size_um)).mask(slide, source, given_mask)
        cells = mask.grid if steps == 1 else tissue_grid(slide, mask.tissue, size_um, steps)
        places = slide_places(slide, source, size_um, cells[["x", "y"]].to_numpy())
        return SlideMap(
            self.predictor.predict(cells, places, slide.path.name),
            card.classes,
            cell=slide.square_px(size_um / steps),
            cell_mm2=(size_um / steps / 1000) ** 2,
            bounds=(*slide.origin, *slide.end),
            tissue=mask.tissue,
            mask_warnings=[] if given_mask else mask.warnings,
        )
