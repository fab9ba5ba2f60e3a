"""Tiles that are known by an id, and whose pixels are read only if their features are missing."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np

from histotailor.store import digest
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View

# From a place's number and a view to uint8 [H, W, 3]. Threads share it.
TileReader = Callable[[int, View], np.ndarray]
BY_CONTENT = "images"


@dataclass(frozen=True)
class PlacesToEmbed:
    table: str  # the name of their table in the store
    ids: np.ndarray  # uint64 [N]. Within a table, one id always means the same pixels
    open_reader: Callable[[], AbstractContextManager[TileReader]]

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def on_slide(
        cls,
        source: str,
        mpp: float,
        size_um: float,
        corners: np.ndarray,
        open_reader: Callable[[], AbstractContextManager[TileReader]],
    ) -> Self:
        """Tiles with top left corners [N, 2] on the slide whose fingerprint is `source`."""
        ids = np.ascontiguousarray(corners, "<i4").reshape(-1, 2).view("<u8")[:, 0]
        return cls(digest(source, float(mpp), float(size_um)), ids, open_reader)

    @classmethod
    def by_content(cls, hashes: Iterable[str], read: TileReader) -> Self:
        """Images that are known by the hexadecimal hashes of their files."""
        ids = np.array([int(text[:16], 16) for text in hashes], np.uint64)
        return cls(BY_CONTENT, ids, lambda: nullcontext(read))

    @classmethod
    def in_shards(cls, tiles: Tiles, hashes: Iterable[str] | None = None) -> Self:
        """Tiles that were cut already, all in one view. By default they go by their digests."""
        return cls.by_content(
            tiles.index.digest if hashes is None else hashes, lambda row, _: tiles.image(row)
        )
