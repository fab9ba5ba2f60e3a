"""What the `label` stage says about its tiles, for the stages that follow."""

from typing import Self

import pandas as pd
from pydantic import BaseModel

from histotailor.cohort.settings import LabelSettings, SplitBy
from histotailor.study import paths
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View

ABOUT = paths.LABELLED / "about.json"
SOURCES = paths.LABELLED / "patients.parquet"  # each labelled file's patient, site, role and scale
STAINS = paths.LABELLED / "stains"  # only if a method fine-tunes
SPLITS = paths.LABELLED / "splits.parquet"


class LabelledInfo(BaseModel):
    classes: list[str] = []  # empty until there are labels
    size_um: float | None = None
    size_px: int
    synthetic: bool = False
    split_by: SplitBy = "patients"
    labelling: LabelSettings = LabelSettings()
    unscorable: dict[str, str] = {}
    familiar: dict[str, tuple[float, float]] = {}
    notes: list[str] = []

    def tiles(self, view: View | None = None) -> Tiles:
        """With each tile's `patient`, `site`, `role` and `target`, the number of its class."""
        tiles = Tiles.open(paths.shards(paths.LABELLED), STAINS if STAINS.exists() else None)
        index = tiles.only_views(view or View("he", self.size_px)).index.merge(
            pd.read_parquet(SOURCES), on="source"
        )
        return tiles.with_rows(index.assign(target=pd.Index(self.classes).get_indexer(index.label)))

    def save(self) -> None:
        ABOUT.parent.mkdir(parents=True, exist_ok=True)
        ABOUT.write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def load(cls) -> Self:
        return cls.model_validate_json(ABOUT.read_bytes())
