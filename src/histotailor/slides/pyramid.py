"""The true downsample of each level. Readers divide sizes, which are rounded, or padded to whole tiles."""

import math
import struct
from contextlib import suppress
from pathlib import Path

import tifffile

from histotailor.slides.readers import Reader

Size = tuple[int, int]
FEWEST_TELLING_TILES = 4


def downsamples(path: Path, reader: Reader) -> dict[int, float]:
    """Each level's downsample, by number. A doubtful level is left out, and a finer one is read instead."""
    base, by_level = reader.sizes[0], {0: 1.0}
    stated: dict[Size, float] | None = None
    for number in sorted(range(1, len(reader.sizes)), key=reader.downsamples.__getitem__):
        size, tile, ratio = reader.sizes[number], reader.tile_sizes[number], reader.downsamples[number]
        if reader.sizes.count(size) > 1:
            continue
        # OpenSlide's 3.9989 for a true 4 would drift across a slide.
        if_unpadded = round(ratio) if _fits(base, size, (0, 0), round(ratio)) else ratio
        if not any(side and length % side == 0 for length, side in zip(size, tile, strict=True)):
            by_level[number] = if_unpadded
            continue
        stated = _stated_downsamples(path) if stated is None else stated
        if downsample := _padded_downsample(
            base, size, tile, if_unpadded, max(by_level.values()), stated.get(size, 0)
        ):
            by_level[number] = downsample
    return by_level


def _padded_downsample(
    base: Size, size: Size, tile: Size, if_unpadded: float, finer: float, stated: float
) -> float:
    """The downsample of a level that may be padded to whole tiles, or 0 if it cannot be told.

    `if_unpadded` is the ratio of the sizes, `finer` the downsample of the next finer level, and `stated` what
    the resolution tags give, or 0.
    """
    if (
        stated > 1
        and _fits(base, size, tile, round(stated))
        and math.isclose(stated, round(stated), rel_tol=1e-3)
    ):
        return round(stated)
    if math.log2(if_unpadded).is_integer() or math.isclose(stated, if_unpadded, rel_tol=1e-3):
        return if_unpadded
    step = round(finer)
    fitting = [factor for factor in range(2 * step, 65 * step, step) if _fits(base, size, tile, factor)]
    # A level of few tiles fits many scales, and costs little to do without.
    if len(fitting) > 1 and max(size) >= FEWEST_TELLING_TILES * max(tile):
        return next((factor for factor in fitting if factor.bit_count() == 1), 0)
    return 0 if len(fitting) > 1 else fitting[0] if fitting else if_unpadded


def _fits(base: Size, size: Size, tile: Size, downsample: int) -> bool:
    """Whether shrinking the base gives the size, once it is rounded or padded to whole tiles."""
    return all(
        -1 < level_px - base_px / downsample < (tile_px if tile_px and level_px % tile_px == 0 else 1)
        for base_px, level_px, tile_px in zip(base, size, tile, strict=True)
    )


def _stated_downsamples(path: Path) -> dict[Size, float]:
    """The downsamples that a TIFF's resolution tags give, by each level's size."""
    with suppress(ValueError, LookupError, ZeroDivisionError, struct.error), tifffile.TiffFile(path) as tiff:
        pages = [level.keyframe for image in tiff.series for level in image.levels]
        finest = max(pages, key=lambda page: page.imagewidth * page.imagelength).resolution[0]
        return {
            (page.imagewidth, page.imagelength): finest / page.resolution[0]
            for page in pages
            if "XResolution" in page.tags
        }
    return {}
