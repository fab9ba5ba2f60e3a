"""The user's slides and tile images, as the stages open them."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from histotailor.cohort.files import verified
from histotailor.cohort.locations import CohortLocations
from histotailor.slides.image import TileImage
from histotailor.slides.masks import MaskStore
from histotailor.slides.pair import SlidePair, open_pair
from histotailor.study import paths
from histotailor.study.study import Study
from histotailor.tiles.view import View


class Source(Protocol):
    def read(self, x: float, y: float, size_um: float, view: View) -> np.ndarray:
        """The tile with its top left corner at (x, y), as uint8 [H, W, 3]."""


def cohort_locations(study: Study) -> CohortLocations:
    """Where the cohort is. No stage but `scan` depends on that, so moving it reruns nothing."""
    cohort, local = study.params.cohort, study.local
    return CohortLocations(
        study.resolve(local.slides or cohort.slides) if cohort.slides else None,
        study.resolve(local.labels or cohort.labels) if cohort.labels else None,
    )


def source_files(study: Study) -> dict[str, Path]:
    """Each source's file on this machine."""
    facts, where = pd.read_parquet(paths.SURVEY / "facts.parquet"), cohort_locations(study)
    folders = {is_slide: where.locate("", is_slide).absolute() for is_slide in (False, True)}
    return {file.source: folders[file.is_slide] / file.location for file in facts.itertuples()}


def mask_store(study: Study) -> MaskStore:
    scratch = study.scratch and study.scratch / "masks"
    return MaskStore(study.store_folder("masks"), study.params.tile.size_um, scratch, paths.MASKS)


def open_slide(files: dict[str, Path], row: Any) -> AbstractContextManager[SlidePair]:
    """The slide of a row of one of `scan`'s tables, with its IHC slide if the row has one."""
    ihc_source = getattr(row, "ihc_source", "")
    ihc = verified(files[ihc_source], True, ihc_source) if ihc_source else None
    he = verified(files[row.source], True, row.source)
    return open_pair(he, row.mpp, ihc, row.ihc_mpp if ihc else 0)


def open_image(files: dict[str, Path], source: str) -> TileImage:
    return TileImage(verified(files[source], False, source))


def open_source(files: dict[str, Path], row: Any) -> AbstractContextManager[Source]:
    """A slide or a tile image, for callers that only read."""
    return open_slide(files, row) if row.is_slide else nullcontext(_WholeImage(open_image(files, row.source)))


class _WholeImage(NamedTuple):
    """A tile image is a small slide that has one tile."""

    image: TileImage

    def read(self, x: float, y: float, size_um: float, view: View) -> np.ndarray:
        return self.image.read(view.size_px)


def views_of(row: Any) -> list[View]:
    return [view for view in View.all_in(row.views) if view.stain == "he" or row.ihc_source]
