"""A table of tiles whose images load on demand."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from histotailor.tiles import shard
from histotailor.tiles.view import View

# Linux allows a process 65,530 memory maps.
OPEN_SHARDS = 4096
# From a shard's table and the number of each row's place, to which rows are kept.
RowSelector = Callable[[pa.Table, np.ndarray], np.ndarray]


class Tiles:
    """`index` has a row per image. `rows` are positions in it."""

    def __init__(self, files: Sequence[Path], index: pd.DataFrame) -> None:
        self.files = files
        self.index = index.reset_index(drop=True)
        self._addresses = self.index[["shard", "row"]].to_numpy()
        self._open = lru_cache(OPEN_SHARDS)(shard.read)

    @classmethod
    def open(
        cls, files: Sequence[Path], stains: Path | None = None, select: RowSelector | None = None
    ) -> Self:
        """Opens shards, with their stain vectors from the files of the same names in the folder `stains`.

        Each image gets the id of its `place`, which the images of one region, zoom or patch share.
        """
        parts, places_before = [], 0
        for number, file in enumerate(files):
            table = shard.read(file).drop_columns("image")
            places = shard.place_numbers(table)
            rows = np.arange(len(table), dtype=np.int32)
            rows = rows[select(table, places)] if select else rows
            # Taking the rows copies them, so that the index keeps no shard mapped.
            table = table.take(rows).append_column("place", [places[rows] + places_before])
            table = table.append_column("shard", [rows * 0 + number]).append_column("row", [rows])
            if stains:
                vectors = shard.read(stains / file.name).take(rows)
                table = pa.table(table.columns + vectors.columns, table.column_names + vectors.column_names)
            parts.append(table)
            places_before += len(places)
        return cls(files, pa.concat_tables(parts).combine_chunks().to_pandas())

    def __len__(self) -> int:
        return len(self.index)

    def with_rows(self, index: pd.DataFrame) -> "Tiles":
        """The same shards under another index: a selection of this one's rows, perhaps with more columns."""
        return Tiles(self.files, index)

    def only_views(self, *views: View | str) -> "Tiles":
        return self.with_rows(self.index[self.index.view.isin(map(str, views))])

    def load(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """uint8 [N, 3, H, W], with channels last in memory."""
        return np.stack([self.image(row) for row in rows]).transpose(0, 3, 1, 2)

    def image(self, row: int) -> np.ndarray:
        """uint8 [H, W, 3]."""
        return shard.decode(self._encoded(row))

    def is_lossless(self, row: int) -> bool:
        return not self._encoded(row).startswith(shard.JPEG)

    def _encoded(self, row: int) -> bytes:
        number, row_in_shard = self._addresses[row].tolist()
        return self._open(self.files[number]).column("image")[row_in_shard].as_py()

    def stains(self) -> np.ndarray:
        """Every tile's stain vectors, float32 [N, 3, 2]."""
        return self.index[shard.STAIN_COLUMNS].to_numpy(np.float32).reshape(-1, 3, 2)

    def contents(self) -> pd.DataFrame:
        """All that a result can depend on, for a key: the images' digests, without where they are kept."""
        return self.index.drop(columns=["place", "shard", "row"])
