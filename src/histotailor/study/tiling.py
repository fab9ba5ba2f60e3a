"""Cuts one slide, or one bucket of tile images, into a shard of unlabelled tiles."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histotailor.slides import patches, regions, zooms
from histotailor.slides.glass import glass_colour
from histotailor.slides.image import TileImage
from histotailor.slides.masks import MaskStore
from histotailor.slides.pair import SlidePair
from histotailor.slides.settings import PatchSettings, RegionSettings, TileSettings, ZoomSettings
from histotailor.slides.tissue import Tissue
from histotailor.store import seeded_rng
from histotailor.study.sharding import SHARD
from histotailor.study.sources import open_image, open_slide, views_of
from histotailor.tiles import shard
from histotailor.tiles.shard import Row
from histotailor.tiles.view import View
from histotailor.training.prefetch import prefetched

THUMBNAIL = "thumbnail.jpg"
SetSettings = RegionSettings | ZoomSettings | PatchSettings


def cut_unlabelled(
    masks: MaskStore,
    tile: TileSettings,
    settings: SetSettings,
    seed: int,
    folder: Path,
    sources: pd.DataFrame,
    files: dict[str, Path],
    threads: int,
) -> None:
    def rows(source: Any) -> Iterator[Row]:
        if not source.is_slide:
            yield from _of_image(open_image(files, source.source), views_of(source), tile, settings)
            return
        with open_slide(files, source) as slides:
            tissue, rng = (
                masks.mask(slides.he, source.source, source.mask).tissue,
                seeded_rng(seed, source.source),
            )
            corners, side, cut_one = _plan(slides, tissue, tile, settings, views_of(source), rng)
            tissue.thumbnail(corners, side).save(folder / THUMBNAIL, quality=85)
            with closing(prefetched(cut_one, corners, threads if threads > 1 else 0)) as places:
                for place in places:
                    yield from place

    every = (row | {"source": source.source} for source in sources.itertuples() for row in rows(source))
    shard.write_tiles(folder / SHARD, every, shard.UNLABELLED)


def _plan(
    slides: SlidePair,
    tissue: Tissue,
    tile: TileSettings,
    settings: SetSettings,
    views: list[View],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], list[Row]]]:
    """The corners [N, 2] and the side of the squares to cut, and what cuts one."""
    slide, glass = slides.he, tissue.glass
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
                images = {view: slides.read(at[0], at[1], tile.size_um, view) for view in views}
                return patches.rows(images, at[0], at[1], glass, settings)

            return patches.choose(slide, tissue, tile.size_um, settings.per_slide, rng), side, cut_one


def _of_image(image: TileImage, views: list[View], tile: TileSettings, settings: SetSettings) -> list[Row]:
    if isinstance(settings, RegionSettings):
        return regions.of_image(image, tile, settings)
    assert isinstance(settings, PatchSettings), "scan refuses zooms of tile images"
    images = {view: image.read(view.size_px) for view in views}
    return patches.rows(images, image.x, image.y, glass_colour(next(iter(images.values()))), settings)
