"""Cuts every source into regions for pretraining."""

from functools import partial
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from histotailor.cohort.files import verified
from histotailor.problems import Problems
from histotailor.slides import regions
from histotailor.slides.image import TileImage
from histotailor.slides.settings import RegionSettings, TileSettings
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.stages import layout
from histotailor.stages.sources import SHARD, build_shards
from histotailor.stages.study import Study
from histotailor.store import link, seeded
from histotailor.terminal import console, report
from histotailor.tiles import shard

THUMBNAIL = "thumbnail.jpg"


def run(study: Study) -> None:
    sources = pd.read_parquet(layout.SOURCES)
    settings = (study.params.tile, study.params.regions, study.params.seed)
    entries = build_shards(
        study, study.store("tile"), sources.drop(columns="path"), settings, partial(_cut, *settings)
    )

    counts = {}
    for name, entry in entries.items():
        link(entry / SHARD, layout.TILES / "shards" / f"{name}.arrow")
        counts[name] = len(shard.read(entry / SHARD)) // (1 + study.params.regions.cells**2)
    problems = Problems()
    for slide in sources[sources.is_slide].itertuples():
        # One flat folder, since a table's paths may climb out of theirs.
        name = f"{Path(slide.path).name}.{slide.source[:8]}.jpg"
        link(entries[slide.source] / THUMBNAIL, layout.TILES / "thumbnails" / name)
        if not counts[slide.source]:
            fix = "If it has tissue, lower regions.min_tissue, regions.cells or tile.size_um."
            problems.note(slide.path, "has no region with enough tissue for pretraining", fix)
    report(problems)
    console.print(f"{sum(counts.values())} regions in {layout.TILES}.")


def _cut(
    tile: TileSettings, settings: RegionSettings, seed: int, folder: Path, sources: pd.DataFrame, threads: int
) -> None:
    rows: list[regions.Row] = []
    for source in sources.itertuples():
        path = verified(source.file, source.is_slide, source.source)
        if source.is_slide:
            with Slide(path, source.mpp) as slide:
                tissue, side = Tissue.of(slide), tile.size_um * settings.cells / slide.mpp
                corners = regions.choose(tissue, side, settings, seeded(seed, source.source))
                tissue.thumbnail(corners, side).save(folder / THUMBNAIL, quality=85)
                jobs = (delayed(regions.of_slide)(slide, at, tissue.glass, tile, settings) for at in corners)
                cut = Parallel(threads, backend="threading")(jobs)
        else:
            cut = [regions.of_image(TileImage(path), tile, settings)]
        rows += [{**row, "source": source.source} for region in cut for row in region]
    shard.write_tiles(folder / SHARD, rows, shard.REGIONS)
