"""The one way from pixels to features."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from histotailor.features.places import PlacesToEmbed, TileReader
from histotailor.features.store import FeatureStore, FeatureTable
from histotailor.terminal import progress
from histotailor.tiles.view import View
from histotailor.training.hardware import Hardware
from histotailor.training.prefetch import prefetched

# A CPU is fastest on batches that stay in its cache, and a GPU on large ones.
CPU_BATCH_PX, GPU_BATCH_PX = 8 * 224**2, 128 * 224**2
LARGEST_BATCH = 256
# A chunk is written once it has this many rows, or this much work in it.
CHUNK_ROWS, CHUNK_SECONDS = 1024, 30
BLOCK_ROWS = 2048  # of features that callers hold at once


class Extractor(NamedTuple):
    """Something that is measured on a tile's pixels, such as one pass of a network."""

    key: str  # a hash of all that its vectors depend on, beside the pixels
    view: View
    extract: Callable[[np.ndarray], np.ndarray]  # uint8 [N, H, W, 3] to [N, features]


def embed(
    extractors: Sequence[Extractor],
    every_places: Sequence[PlacesToEmbed],
    store: FeatureStore,
    hardware: Hardware,
    progress_title: str = "Embedding",
) -> int:
    """Puts the features that are missing into the store, and returns how many tiles had to be read.

    A tile is read once for each view, however many extractors take that view.
    """
    extractors = list({extractor.key: extractor for extractor in extractors}.values())
    total = sum(_missing(extractors, places, store).any(0).sum() for places in every_places)
    with progress(progress_title, int(total), "tiles") as advance:
        for places in every_places if total else ():
            if (missing := _missing(extractors, places, store)).any():
                _fill(extractors, places, missing, store, hardware, advance)
    return int(total)


def blocks(places: PlacesToEmbed) -> Iterator[slice]:
    """Runs of places that are short enough for their features to be held in memory."""
    return (slice(start, start + BLOCK_ROWS) for start in range(0, len(places), BLOCK_ROWS))


def _missing(extractors: Sequence[Extractor], places: PlacesToEmbed, store: FeatureStore) -> np.ndarray:
    """bool [extractors, places]. A place that is listed twice is missing once."""
    is_first = np.zeros(len(places), bool)
    is_first[np.unique(places.ids, return_index=True)[1]] = True
    tables = (store.table(extractor.key, places) for extractor in extractors)
    return np.array([table.missing(places.ids) for table in tables]) & is_first


def _fill(
    extractors: Sequence[Extractor],
    places: PlacesToEmbed,
    missing: np.ndarray,
    store: FeatureStore,
    hardware: Hardware,
    advance: Callable[[int], None],
) -> None:
    writers = [_ChunkWriter(store.table(extractor.key, places)) for extractor in extractors]
    widest_px = max(extractor.view.size_px for extractor in extractors)
    size = int(np.clip((CPU_BATCH_PX if hardware.is_cpu else GPU_BATCH_PX) // widest_px**2, 1, LARGEST_BATCH))
    numbers = np.flatnonzero(missing.any(0))
    batches = [numbers[start : start + size] for start in range(0, len(numbers), size)]

    def load(read: TileReader, batch: np.ndarray) -> list[np.ndarray | None]:
        """The images that each extractor lacks."""
        images: dict[View, dict[int, np.ndarray]] = defaultdict(dict)
        stacks: list[np.ndarray | None] = []
        for (_, view, _), lacks in zip(extractors, missing[:, batch], strict=True):
            wanted = batch[lacks].tolist()
            images[view] |= {number: read(number, view) for number in wanted if number not in images[view]}
            stacks.append(np.stack([images[view][number] for number in wanted]) if wanted else None)
        return stacks

    try:
        with (
            places.open_reader() as read,
            closing(prefetched(lambda batch: load(read, batch), batches, hardware.workers)) as loaded,
        ):
            for batch, stacks in zip(batches, loaded, strict=True):
                for extractor, writer, lacks, images in zip(
                    extractors, writers, missing, stacks, strict=True
                ):
                    if images is not None:
                        writer.add(places.ids[batch[lacks[batch]]], extractor.extract(images))
                advance(len(batch))
    finally:  # so that an interruption loses no finished batch
        for writer in writers:
            writer.flush()


class _ChunkWriter:
    def __init__(self, table: FeatureTable) -> None:
        self._table, self._flushed_at = table, time.monotonic()
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, ids: np.ndarray, vectors: np.ndarray) -> None:
        self._waiting.append((ids, vectors))
        is_full = sum(len(ids) for ids, _ in self._waiting) >= CHUNK_ROWS
        if is_full or time.monotonic() - self._flushed_at > CHUNK_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._table.add(*map(np.concatenate, zip(*self._waiting, strict=True)))
        self._waiting, self._flushed_at = [], time.monotonic()
