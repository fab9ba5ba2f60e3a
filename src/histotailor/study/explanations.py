"""The report's pictures of what the model looks at."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from histotailor.evaluation.budgets import LEARNING
from histotailor.inference.predictor import TilePredictor
from histotailor.inference.saliency import explained
from histotailor.problems import InputError
from histotailor.report.pictures import Example, Examples
from histotailor.study.labelled import SPLITS, LabelledInfo
from histotailor.study.sources import open_source, source_files
from histotailor.study.study import Study
from histotailor.tiles.view import View

MOST_EXPLAINED = 8


def explain_examples(study: Study, predictor: TilePredictor, about: LabelledInfo) -> Examples:
    """A tile of each class, from outside training where there is one."""
    tiles = about.tiles()
    by_view = {
        size: about.tiles(View("he", size)) for size in predictor.model.sizes_px if size != about.size_px
    }
    by_view[about.size_px] = tiles
    splits = pd.read_parquet(SPLITS, filters=[("fold", "==", predictor.model.card.fold)])
    index = tiles.index.assign(seen=tiles.index.patient.isin(splits.patient[splits.split.isin(LEARNING)]))
    chosen = index.sort_values(["seen", "digest"]).drop_duplicates("target").sort_values("target")
    samples = []
    for row in chosen[:MOST_EXPLAINED].itertuples():
        with suppress(InputError):  # a view that no shard holds, of a file that is not mounted
            pixels = {
                size: by_view[size].image(row.Index) if by_view[size] else _from_file(study, row, size)
                for size in predictor.model.sizes_px
            }
            if len(pictures := explained(predictor, pixels, row.target)) > 1:
                caption = f"{row.label}: {', '.join(pictures)}"
                samples.append(Example.of(caption, np.stack(list(pictures.values())), most=11))
    return Examples(samples=samples)


def _from_file(study: Study, row: Any, size_px: int) -> np.ndarray:
    with open_source(source_files(study), row) as source:
        return source.read(row.x, row.y, study.params.tile.size_um, View("he", size_px))
