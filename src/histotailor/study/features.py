"""A method's frozen features of the study's tiles, made on demand by way of the store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histotailor.features.embedding import embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed, TileReader
from histotailor.features.store import FeatureStore
from histotailor.features.table import read_features, write_features
from histotailor.models.card import WEIGHTS, EncoderCard
from histotailor.store import Store, digest
from histotailor.study import paths
from histotailor.study.labelled import SOURCES
from histotailor.study.patches import patch_places, pool_patches
from histotailor.study.sources import open_image, open_slide, source_files
from histotailor.study.study import Study
from histotailor.terminal import console
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View

FILE = "features.arrow"


class MethodFeatures:
    """Labels are a join onto these features: a place that any command has embedded is not embedded again."""

    def __init__(self, study: Study, method: str, encoder_folder: Path, size_um: float | None) -> None:
        settings = EncoderCard.load(encoder_folder).encoder
        view = settings.view(size_um, study.params.tile.size_px)
        self.encoder = FrozenEncoder(settings, encoder_folder / WEIGHTS, view, study.hardware)
        self._study, self._method, self._files = study, method, cache(partial(source_files, study))
        self._store = FeatureStore(study.store_folder("features"))

    def of_tiles(self, tiles: pd.DataFrame) -> np.ndarray:
        """[N, features] of the rows' tiles. Each has `source`, `is_slide`, `mpp`, `x` and `y`."""
        groups = tiles.groupby(tiles.source.where(tiles.is_slide, "")).indices
        every_places = [self._places(tiles.iloc[rows]) for rows in groups.values()]
        self._embed(every_places, "tiles")
        features = np.concatenate([self.encoder.read(self._store, places) for places in every_places])
        return features[np.argsort(np.concatenate(list(groups.values())))]

    def of_labelled(self) -> dict[str, Path]:
        """A file for each shard of labelled tiles, by its name, with a row for each of its places."""
        sources = pd.read_parquet(SOURCES).set_index("source")
        study_view, places = View("he", self._study.params.tile.size_px), {}
        for file in paths.shards(paths.LABELLED):
            if tiles := Tiles.open([file]):
                rows = tiles.only_views(study_view).index.join(sources, "source")
                places[file.name] = self._places(rows, cut=tiles.only_views(self.encoder.view))
        return self._files_of(places, "labelled tiles")

    def of_patches(self) -> dict[str, Path]:
        """A file for each shard of the pool's patches, by its name."""
        shards = paths.shards(paths.TILES / "patches")
        patches = {file.name: pool_patches(self.encoder.view, files=[file]) for file in shards}
        return self._files_of(
            {name: patch_places(tiles) for name, tiles in patches.items() if tiles}, "patches"
        )

    def _files_of(self, places: dict[str, PlacesToEmbed], noun: str) -> dict[str, Path]:
        passes = [self._store.folder_of(extractor.key).name for extractor in self.encoder.extractors()]
        store = Store(self._study.store_folder("embed"), digest(passes))
        keys = {name: (shard.table, shard.ids.tobytes()) for name, shard in places.items()}
        lacking = [places[name] for name, key in keys.items() if not store.entry(key).exists()]
        self._embed(lacking, noun, total=sum(map(len, places.values())))

        def write(shard: PlacesToEmbed, folder: Path) -> None:
            write_features(folder / FILE, shard.ids, self.encoder.read(self._store, shard))

        return {name: store.resumable(key, partial(write, places[name])) / FILE for name, key in keys.items()}

    def _embed(self, places: Sequence[PlacesToEmbed], noun: str, total: int = 0) -> None:
        title, hardware = f"Embedding with {self._method}", self._study.hardware
        count = embed(self.encoder.extractors(), places, self._store, hardware, title)
        console.print(f"Embedded {count:,} of {total or sum(map(len, places)):,} {noun} with {self._method}.")

    def _places(self, rows: pd.DataFrame, cut: Tiles | None = None) -> PlacesToEmbed:
        """Of one slide, or of tile images. `cut` has their pixels, if a shard holds them in this view."""
        first, size_um = next(rows.itertuples()), self._study.params.tile.size_um
        if first.is_slide:
            corners = rows[["x", "y"]].to_numpy()
            is_ihc = self.encoder.view.stain == "ihc"
            source = digest(first.source, first.ihc_source, first.ihc_mpp) if is_ihc else first.source
            reader = partial(_slide_reader, self._files, first, corners, size_um)
            places = PlacesToEmbed.on_slide(source, first.mpp, size_um, corners, reader)
        else:
            sources = rows.source.tolist()
            places = PlacesToEmbed.by_content(
                sources, lambda row, view: open_image(self._files(), sources[row]).read(view.size_px)
            )
        return replace(places, open_reader=PlacesToEmbed.in_shards(cut).open_reader) if cut else places


@contextmanager
def _slide_reader(
    files: Callable[[], dict[str, Path]], row: Any, corners: np.ndarray, size_um: float
) -> Iterator[TileReader]:
    with open_slide(files(), row) as slides:
        yield lambda number, view: slides.read(corners[number, 0], corners[number, 1], size_um, view)


def concatenated(files: Sequence[Path]) -> np.ndarray:
    """The features of those files, end to end."""
    return np.concatenate([read_features(file)[1] for file in files] or [np.zeros((0, 0), np.float32)])
