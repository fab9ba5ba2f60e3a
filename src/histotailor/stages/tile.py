"""Cuts every source into one set of unlabelled tiles."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from histotailor.problems import Problems, refusal
from histotailor.slides import patches, regions, zooms
from histotailor.slides.glass import glass_colour
from histotailor.slides.section import Section
from histotailor.slides.settings import PatchSettings, RegionSettings, TileSettings, ZoomSettings
from histotailor.slides.tissue import Tissue
from histotailor.store import link, seeded_rng
from histotailor.study import paths
from histotailor.study.sources import SHARD, build_shards, open_image, open_section, views_of
from histotailor.study.study import Study
from histotailor.terminal import console, report
from histotailor.tiles import shard
from histotailor.tiles.shard import Row
from histotailor.tiles.view import View

THUMBNAIL = "thumbnail.jpg"
FIXES = {
    "regions": "If it has tissue, lower regions.min_tissue, regions.cells or tile.size_um.",
    "zooms": "The widest view must lie on the slide, with tissue at its centre: narrow zooms.fields_um.",
    "patches": "If it has tissue, lower tile.size_um.",
}

SetSettings = RegionSettings | ZoomSettings | PatchSettings


def run(study: Study, name: str) -> None:
    sources, out = pd.read_parquet(paths.SOURCES / f"{name}.parquet"), paths.TILES / name
    if sources.empty:  # no method needs this set
        (out / "shards").mkdir(parents=True, exist_ok=True)
        shard.write_tiles(out / "shards" / "none.arrow", [], shard.UNLABELLED)
        return
    settings = (study.params.tile, getattr(study.params, name), study.params.seed)
    entries = build_shards(
        study, study.store("tile"), sources.drop(columns="path"), (name, settings), partial(_cut, *settings)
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
    study.tracker.log({"sources": len(sources), "images": total})


def _cut(
    tile: TileSettings, settings: SetSettings, seed: int, folder: Path, sources: pd.DataFrame, threads: int
) -> None:
    def rows(source: Any) -> Iterator[Row]:
        if not source.is_slide:
            yield from _of_image(source, tile, settings)
            return
        with open_section(source) as section:
            tissue, rng = Tissue.find(section.he, source.mask), seeded_rng(seed, source.source)
            corners, side, cut_one = _plan(section, tissue, tile, settings, views_of(source), rng)
            tissue.thumbnail(corners, side).save(folder / THUMBNAIL, quality=85)
            for place in Parallel(threads, "threading", return_as="generator")(
                map(delayed(cut_one), corners)
            ):
                yield from place

    every = (row | {"source": source.source} for source in sources.itertuples() for row in rows(source))
    shard.write_tiles(folder / SHARD, every, shard.UNLABELLED)


def _plan(
    section: Section,
    tissue: Tissue,
    tile: TileSettings,
    settings: SetSettings,
    views: list[View],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], list[Row]]]:
    """The corners [N, 2] and the side of the squares to cut, and what cuts one."""
    slide, glass = section.he, tissue.glass
    match settings:
        case RegionSettings():
            side = slide.square_px(tile.size_um * settings.cells)
            corners = regions.choose(tissue, side, settings, rng)
            return corners, side, lambda at: regions.of_slide(slide, at, glass, tile, settings)
        case ZoomSettings():
            side = slide.square_px(settings.fields_um[0])
            corners = zooms.choose(slide, tissue, settings, rng) - side / 2
            return (
                corners,
                side,
                lambda at: zooms.of_slide(slide, at + side / 2, glass, tile.size_px, settings),
            )
        case PatchSettings():
            side = slide.square_px(tile.size_um)

            def cut_one(at: np.ndarray) -> list[Row]:
                images = {view: section.read(at[0], at[1], tile.size_um, view) for view in views}
                return patches.rows(images, at[0], at[1], glass, settings)

            return patches.choose(slide, tissue, tile.size_um, settings.per_slide, rng), side, cut_one


def _of_image(source: Any, tile: TileSettings, settings: SetSettings) -> list[Row]:
    image = open_image(source)
    if isinstance(settings, RegionSettings):
        return regions.of_image(image, tile, settings)
    assert isinstance(settings, PatchSettings), "scan refuses zooms of tile images"
    images = {view: image.read(view.size_px) for view in views_of(source)}
    return patches.rows(images, image.x, image.y, glass_colour(next(iter(images.values()))), settings)
