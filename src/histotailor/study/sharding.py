"""Does one piece of work for each slide, or bucket of tile images, on all cores and by way of the store."""

import math
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from histotailor.process import in_processes
from histotailor.store import Store
from histotailor.study.sources import source_files
from histotailor.study.study import Study
from histotailor.terminal import console, track

IMAGES_PER_SHARD = 2000
SHARD = "shard.arrow"
# Fills a folder, given a shard's rows, each source's file, and the number of threads that it may use.
ShardBuilder = Callable[[Path, pd.DataFrame, dict[str, Path], int], None]


def shard_names(rows: pd.DataFrame) -> pd.Series:
    """A slide has a shard of its own, and tile images are put in buckets by their hashes."""
    digits = max(1, math.ceil(math.log(max(1, (~rows.is_slide).sum() / IMAGES_PER_SHARD), 16)))
    return rows.source.where(rows.is_slide, "images-" + rows.source.str[:digits])


def build_shards(
    study: Study,
    store: Store,
    rows: pd.DataFrame,
    settings: object,
    build: ShardBuilder,
    verb: str = "Cut",
    noun: str = "shards",
) -> dict[str, Path]:
    """A store entry for each slide, and for each bucket of tile images, by its shard's name."""
    # Only positions are kept, since a table for each of many slides would fill the memory.
    positions = dict(sorted(rows.groupby(shard_names(rows)).indices.items())[study.part or slice(None)])
    columns = {column: rows[column].tolist() for column in rows}

    def key(name: str) -> object:
        return {
            column: [values[row] for row in positions[name]] for column, values in columns.items()
        }, settings

    entries = {name: store.entry(key(name)) for name in positions}
    if missing := [name for name, entry in entries.items() if not entry.exists()]:
        files, processes = source_files(study), min(study.workers, len(missing))
        threads = study.workers // processes

        def job(name: str) -> None:
            store.resumable(
                key(name), lambda folder: build(folder, rows.iloc[positions[name]], files, threads)
            )

        list(track(in_processes(job, missing, processes), "Done", len(missing), noun))
    console.print(
        f"{verb} {len(missing)} of {len(entries)} {noun} ({len(entries) - len(missing)} were in the store)."
    )
    return entries
