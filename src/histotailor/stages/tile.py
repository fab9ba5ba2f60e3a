"""Cuts every source into one set of unlabelled tiles."""

from functools import partial
from pathlib import Path

import pandas as pd

from histotailor.problems import Problems, refusal
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.sharding import SHARD, build_shards
from histotailor.study.sources import mask_store
from histotailor.study.study import Study
from histotailor.study.tiling import THUMBNAIL, cut_unlabelled
from histotailor.terminal import console, report
from histotailor.tiles import shard

FIXES = {
    "regions": "If it has tissue, lower regions.min_tissue, regions.cells or tile.size_um.",
    "zooms": "The widest view must lie on the slide, with tissue at its centre: narrow zooms.fields_um.",
    "patches": "If it has tissue, lower tile.size_um.",
}


def run(study: Study, name: str) -> None:
    sources, out = pd.read_parquet(paths.SOURCES / f"{name}.parquet"), paths.TILES / name
    if sources.empty:  # no method needs this set
        (out / "shards").mkdir(parents=True, exist_ok=True)
        shard.write_tiles(out / "shards" / "none.arrow", [], shard.UNLABELLED)
        return
    settings = (study.params.tile, getattr(study.params, name), study.params.seed)
    entries = build_shards(
        study,
        study.store("tile"),
        sources.drop(columns="path"),
        (name, settings),
        partial(cut_unlabelled, mask_store(study), *settings),
    )
    if study.part:
        return

    counts = {}
    for key, entry in entries.items():
        link(entry / SHARD, out / "shards" / f"{key}.arrow")
        counts[key] = len(shard.read(entry / SHARD))
    problems = Problems()
    for slide in sources[sources.is_slide].itertuples():
        # One flat folder, since a table's paths may climb out of theirs.
        picture = f"{Path(slide.path).name}.{slide.source[:8]}.jpg"
        link(entries[slide.source] / THUMBNAIL, out / "thumbnails" / picture)
        if not counts[slide.source]:
            problems.note(slide.path, f"gives no {name} for pretraining", FIXES[name])
    if not (total := sum(counts.values())):
        raise refusal(name, f"no slide gives any (see {out}/thumbnails)", FIXES[name])
    report(problems)
    console.print(f"{total} images in {out}.")
