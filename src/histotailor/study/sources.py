"""Turning the user's files into shards, on all cores."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

from histotailor.cohort.files import verified
from histotailor.cohort.locations import CohortLocations
from histotailor.slides.image import TileImage
from histotailor.slides.section import Section, opened
from histotailor.store import Store
from histotailor.study import paths
from histotailor.study.study import Study
from histotailor.terminal import console, track
from histotailor.tiles.view import View

IMAGES_PER_SHARD = 2000
SHARD = "shard.arrow"


def cohort_locations(study: Study) -> CohortLocations:
    """Where the cohort is. No stage but `scan` depends on that, so moving it reruns nothing."""
    cohort, local = study.params.cohort, study.local
    return CohortLocations(
        study.resolve(local.slides or cohort.slides) if cohort.slides else None,
        study.resolve(local.labels or cohort.labels) if cohort.labels else None,
    )


def files_of(study: Study) -> dict[str, Path]:
    """Each source's file on this machine."""
    facts, where = pd.read_parquet(paths.SURVEY / "facts.parquet"), cohort_locations(study)
    folders = {is_slide: where.locate("", is_slide).absolute() for is_slide in (False, True)}
    return {file.source: folders[file.is_slide] / file.location for file in facts.itertuples()}


def open_section(row: Any) -> AbstractContextManager[Section]:
    """The slide of a row that `build_shards` has located."""
    ihc = verified(row.ihc_file, True, row.ihc_source) if row.ihc_source else None
    return opened(verified(row.file, True, row.source), row.mpp, ihc, row.ihc_mpp)


def open_image(row: Any) -> TileImage:
    return TileImage(verified(row.file, False, row.source))


def views_of(row: Any) -> list[View]:
    return [view for view in View.all_in(row.views) if view.stain == "he" or row.ihc_source]


def build_shards(
    study: Study,
    store: Store,
    rows: pd.DataFrame,
    settings: object,
    build: Callable[..., None],
    noun: str = "shards",
) -> dict[str, Path]:
    """A store entry for each slide, and for each bucket of tile images, by its shard's name.

    `build(folder, rows, threads)` gets a shard's rows, with each one's `file` and `ihc_file`.
    """
    digits = max(1, math.ceil(math.log(max(1, (~rows.is_slide).sum() / IMAGES_PER_SHARD), 16)))
    names = rows.source.where(rows.is_slide, "images-" + rows.source.str[:digits])
    groups = dict(list(rows.groupby(names))[study.part or slice(None)])
    keys = {name: (group, settings) for name, group in groups.items()}
    missing = [name for name in groups if not store.entry(keys[name]).exists()]

    if missing:
        files = files_of(study)
        processes = min(study.workers, len(missing))

        def job(name: str) -> object:
            group = groups[name]
            located = group.assign(
                file=list(map(files.get, group.source)), ihc_file=list(map(files.get, group.ihc_source))
            )
            threads = study.workers // processes
            return delayed(store.resumable)(keys[name], lambda folder: build(folder, located, threads))

        done = Parallel(processes, return_as="generator_unordered", max_nbytes=None)(map(job, missing))
        list(track(done, "Cutting tiles", len(missing)))
    console.print(
        f"Cut {len(missing)} of {len(groups)} {noun} ({len(groups) - len(missing)} were in the store)."
    )
    return {name: store.entry(key) for name, key in keys.items()}
