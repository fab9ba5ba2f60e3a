"""Where features are kept: a folder for each extractor, and in it a table for each slide.

A table is a folder of chunks. A chunk appears whole or not at all and never changes, so work resumes after
a kill, and several processes may add to one table.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from histotailor.features.places import PlacesToEmbed
from histotailor.features.table import read_features, write_features
from histotailor.fingerprint import fingerprint
from histotailor.store import Store, atomic_path, digest

# Features depend on the code that makes them, and on the code that reads their pixels.
MODULES = ("features.embedding", "features.frozen", "slides.appearance", "slides.image", "slides.pair")


@dataclass
class FeatureTable:
    """One extractor's features of one slide, or of tile images."""

    folder: Path
    _chunks: dict[Path, np.ndarray] = field(default_factory=dict)  # the ids in each

    def missing(self, ids: np.ndarray) -> np.ndarray:
        """Which of the ids have no features yet, as bool [N]."""
        return self._locate(ids)[0] < 0

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        with atomic_path(self.folder / f"{digest(ids.tobytes())}.arrow") as draft:
            write_features(draft, ids, vectors)

    def read(self, ids: np.ndarray) -> np.ndarray:
        """[N, features] for one or more ids that are all there."""
        chunks, rows = self._locate(ids)
        if (chunks < 0).any():
            raise LookupError(f"{self.folder} lost features while they were in use")
        files, vectors = list(self._chunks), np.empty(0, np.float32)
        for chunk in np.unique(chunks):
            stored = read_features(files[chunk])[1]
            vectors = vectors if vectors.size else np.empty((len(ids), stored.shape[1]), np.float32)
            vectors[chunks == chunk] = stored[rows[chunks == chunk]]
        return vectors

    def _locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each id's chunk and row. The chunk is −1 if there is none."""
        for file in sorted(set(self.folder.glob("*.arrow")) - self._chunks.keys()):
            self._chunks[file] = read_features(file)[0].copy()
        if not self._chunks:
            return np.full(len(ids), -1), np.zeros(len(ids), int)
        stored = pd.Index(np.concatenate(list(self._chunks.values())))
        firsts = np.flatnonzero(~stored.duplicated())
        found = stored[firsts].get_indexer(ids)
        starts = np.cumsum([0, *map(len, self._chunks.values())])
        chunks = np.searchsorted(starts, firsts[found], "right") - 1
        return np.where(found < 0, -1, chunks), firsts[found] - starts[chunks]


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        self._entries = Store(folder, fingerprint(*(f"histotailor.{name}" for name in MODULES)))
        self._last_tables: dict[str, FeatureTable] = {}

    def table(self, extractor_key: str, places: PlacesToEmbed) -> FeatureTable:
        """Each extractor's last table stays open, since callers go through the slides in turn."""
        folder, last = self.folder_of(extractor_key) / places.table, self._last_tables.get(extractor_key)
        if not last or last.folder != folder:
            last = self._last_tables[extractor_key] = FeatureTable(folder)
        return last

    def folder_of(self, extractor_key: str) -> Path:
        """Asking for it marks it as in use, so that `histotailor clean` keeps it."""
        return self._entries.entry(extractor_key)


@contextmanager
def temporary_store() -> Iterator[FeatureStore]:
    with tempfile.TemporaryDirectory() as folder:
        yield FeatureStore(Path(folder))
