"""What every pretext task is given, and the tiles that it may draw on."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.settings import Settings
from histotailor.stain.settings import StainSettings
from histotailor.training.task import Task

# Less stain than this, and a tile's answer could be guessed from its being blank.
MIN_STAINED = 0.1


class Context(NamedTuple):
    encoder: EncoderSettings
    cells: int  # a region is cells × cells tiles
    stain: StainSettings


class Pretext(Task):
    """A task that trains `encoder`. `Options` validates the keys beside `_target_` in params.yaml."""

    Options: ClassVar[type[Settings]] = Settings
    views: ClassVar[int] = 1

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__()
        self.context = context
        self.options: Any = self.Options.model_validate(options)
        self.encoder = Encoder(context.encoder, self.views)


def with_tissue(index: pd.DataFrame) -> np.ndarray:
    return index.stained.to_numpy() >= MIN_STAINED
