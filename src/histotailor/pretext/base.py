"""What every pretext task is given, and the tiles that it may draw on."""

from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.settings import Settings
from histotailor.stain.settings import StainSettings
from histotailor.training.task import Batch, Plan, Task

# Less stain than this, and a tile's answer could be guessed from its being blank.
MIN_STAINED = 0.1
# The files in a folder of a teacher's targets.
TARGETS, TAUGHT_PLACES = "targets.safetensors", "places.parquet"


class Context(NamedTuple):
    encoder: EncoderSettings
    stain: StainSettings
    size_px: int
    cells: int  # a region is cells × cells tiles
    fields_um: list[float]  # of the zooms
    teacher_targets: Path | None = None  # a folder, for a task that needs a teacher


class Pretext(Task):
    """A task that trains `encoder`. `Options` validates the keys beside `_target_` in params.yaml."""

    Options: ClassVar[type[Settings]] = Settings
    tiles: ClassVar[Literal["regions", "zooms", "patches"]] = "regions"
    needs_ihc: ClassVar[bool] = False  # if so, each of the patches has an IHC image too
    needs_teacher: ClassVar[bool] = False  # if so, the index's column `taught` numbers the teacher's patches

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__()
        self.context = context
        self.options: Any = self.Options.model_validate(options)
        self.encoder = Encoder(context.encoder, self.stacked)

    @property
    def stacked(self) -> int:
        """How many images the encoder takes at once, stacked by channel."""
        return 1

    @torch.no_grad()
    def pyramid_widths(self, size_px: int) -> list[int]:
        """The channels of the encoder's feature maps of an image of that size, from fine to coarse."""
        maps = self.encoder.eval().pyramid(torch.zeros(1, 3, size_px, size_px))
        self.encoder.train()
        return [level.shape[1] for level in maps]

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        """By default, each tile with tissue that has the scale of the labels."""
        rows = np.flatnonzero(index.label_scale.to_numpy() & with_tissue(index))
        return Plan(rows[:, None], np.zeros_like(rows))

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        """For the report: each sample's pictures in [0, 1], as [N, pictures, 3, H, W], and its caption."""
        return batch.images / 255, [""] * len(batch.targets)

    def warning(self, last_epoch: dict[str, float]) -> str | None:
        """What a user should know of how the training ended."""
        return None


def with_tissue(index: pd.DataFrame) -> np.ndarray:
    return index.stained.to_numpy() >= MIN_STAINED


def rows_at_same_place(index: pd.DataFrame, rows: np.ndarray, is_partner: np.ndarray) -> np.ndarray:
    """For each of `rows`, the row of the same place that `is_partner` marks, such as its region's view."""
    places, partners = index.place.to_numpy(), np.flatnonzero(is_partner)
    return partners[pd.Index(places[partners]).get_indexer(places[rows])]
