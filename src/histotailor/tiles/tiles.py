"""A table of tiles whose images load on demand."""

from collections.abc import Sequence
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


class Tiles:
    """`index` has a row per image. `rows` are positions in it."""

    def __init__(self, files: Sequence[Path], index: pd.DataFrame) -> None:
        self.files = files
        self.index = index.reset_index(drop=True)
        self._addresses = self.index[["shard", "row"]].to_numpy()
        self._open = lru_cache(OPEN_SHARDS)(shard.read)

    @classmethod
    def open(cls, files: Sequence[Path], stains: Path | None = None) -> Self:
        """Opens shards, with their stain vectors from the files of the same names in the folder `stains`."""
        parts = []
        for number, file in enumerate(files):
            # Taking the rows copies them, so that the index keeps no shard mapped.
            table = shard.read(file).drop_columns("image")
            rows = np.arange(len(table), dtype=np.int32)
            table = table.take(rows).append_column("shard", [rows * 0 + number]).append_column("row", [rows])
            if stains:
                vectors = shard.read(stains / file.name).take(rows)
                table = pa.table(table.columns + vectors.columns, table.column_names + vectors.column_names)
            parts.append(table)
        return cls(files, pa.concat_tables(parts).combine_chunks().to_pandas())

    def __len__(self) -> int:
        return len(self.index)

    def with_index(self, index: pd.DataFrame) -> "Tiles":
        """The same shards under another index: a selection of this one's rows, perhaps with more columns."""
        return Tiles(self.files, index)

    def in_views(self, *views: View | str) -> "Tiles":
        return self.with_index(self.index[self.index.view.isin(map(str, views))])

    def load(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """uint8 [N, 3, H, W], with channels last in memory."""
        images = [
            shard.decode(self._open(self.files[number]).column("image")[row].as_py())
            for number, row in self._addresses[rows].tolist()
        ]
        return np.stack(images).transpose(0, 3, 1, 2)

    def stains(self) -> np.ndarray:
        """Every tile's stain vectors, float32 [N, 3, 2]."""
        return self.index[shard.STAIN_COLUMNS].to_numpy(np.float32).reshape(-1, 3, 2)

    def contents(self) -> pd.DataFrame:
        """All that a result can depend on, for a key: the images' digests, without where they are kept."""
        return self.index.drop(columns=["shard", "row"])
