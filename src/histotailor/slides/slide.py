"""A whole-slide image, read by scale and never by level."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from histotailor.problems import refusal
from histotailor.slides import pyramid
from histotailor.slides.direct import DirectLevel, direct_levels
from histotailor.slides.formats import Unsupported
from histotailor.slides.readers import EXPORT_OR_REPLACE, PLAIN_TIFF_VENDORS, READ_ERRORS, open_reader
from histotailor.slides.resizing import resized

PLAUSIBLE_MPP = (0.05, 20.0)
# A level of downsample 4.0003 serves a request for 4.
TOLERANCE = 1.01
ENLARGEMENT = 1.1  # the most that is allowed unless the user says so
LARGEST_READ_PX = 40_000_000


class Level(NamedTuple):
    """A level of the pyramid, or one that a decoder makes from it."""

    downsample: float
    shrink: int
    number: int
    width: int
    height: int
    direct: DirectLevel | None


class Slide:
    """Positions are OpenSlide's level-0 pixels. `mpp` overrides the pixel size that the file states."""

    def __init__(self, path: str | Path, mpp: float | None = None) -> None:
        self.path = Path(path)
        self._reader = open_reader(self.path)
        self.properties = self._reader.properties
        self.width, self.height = self._reader.sizes[0]
        # Where the scanned area starts, which is QuPath's (0, 0).
        x, y = (int(self.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self.origin = x, y
        self.end = (
            x + int(self.properties.get("openslide.bounds-width", self.width - x)),
            y + int(self.properties.get("openslide.bounds-height", self.height - y)),
        )
        self.stated_mpp = float(self.properties.get("openslide.mpp-x", 0))
        self.mpp = pixel_size(path, self.stated_mpp, mpp)  # across; a pixel may not be square
        down = float(self.properties.get("openslide.mpp-y", 0))
        self.aspect = down / self.stated_mpp if down and self.stated_mpp else 1.0
        self._file = self.path.open("rb", buffering=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._file.close()
        for level in vars(self).pop("_levels", ()):
            if level.direct:
                level.direct.forget()

    def square_px(self, size_um: float) -> np.ndarray:
        """A square's width and height, in level-0 pixels."""
        return size_um / self.mpp / np.array([1, self.aspect])

    def centre_bounds(self, size_um: float) -> tuple[float, ...]:
        """The box of the centres of the squares that lie within the scanned area."""
        return (*(self.origin + self.square_px(size_um) / 2), *(self.end - self.square_px(size_um) / 2))

    def read(self, x: float, y: float, size_um: float, size_px: int) -> np.ndarray:
        """The square with its top left corner at (x, y), as uint8 [H, W, 3]. White outside the slide."""
        side = self.square_px(size_um)
        usable = [level for level in self._levels if level.downsample <= side.min() / size_px * TOLERANCE]
        level = max(usable, key=lambda level: (level.downsample, -level.shrink), default=self._levels[0])
        corner, phase = (x, y), level.direct.phase if level.direct else 0
        x, y = (float(length) / level.downsample + phase for length in corner)
        width, height = (float(length) / level.downsample for length in side)

        # With a margin as wide as the filter, a tile equals the same crop of a larger read.
        margin = math.ceil(2 * max(1, width / size_px, height / size_px))
        left, top = math.floor(x) - margin, math.floor(y) - margin
        right, bottom = math.ceil(x + width) + margin, math.ceil(y + height) + margin
        if (right - left) * (bottom - top) > LARGEST_READ_PX and size_px > 1:
            return self._read_in_quarters(*corner, size_um, size_px)
        return resized(
            self._box(level, left, top, right, bottom), size_px, (x - left, y - top, width, height)
        )

    def _read_in_quarters(self, x: float, y: float, size_um: float, size_px: int) -> np.ndarray:
        """A wide view of a slide with no pyramid would not fit in memory."""
        half = -(-size_px // 2)
        half_um = size_um * half / size_px
        across, down = self.square_px(half_um)
        blocks = [[[self.read(x + i * across, y + j * down, half_um, half)] for i in (0, 1)] for j in (0, 1)]
        return np.block(blocks)[:size_px, :size_px]

    @cached_property
    def _levels(self) -> list[Level]:
        is_plain_tiff = self.properties["openslide.vendor"] in PLAIN_TIFF_VENDORS
        direct = direct_levels(self.path, self._file.fileno(), self._reader) if is_plain_tiff else {}
        levels = []
        for number, downsample in pyramid.downsamples(self.path, self._reader).items():
            width, height = self._reader.sizes[number]
            if downsample != self._reader.downsamples[number]:  # any padding is no part of the slide
                width = min(width, math.ceil(self.width / downsample))
                height = min(height, math.ceil(self.height / downsample))
            ways: Sequence[DirectLevel | None] = direct.get(number, (None,))
            for decoder in ways:
                shrink = decoder.shrink if decoder else 1
                levels.append(
                    Level(downsample * shrink, shrink, number, width // shrink, height // shrink, decoder)
                )
        return levels

    def _box(self, level: Level, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(right, level.width), min(bottom, level.height)
        if (x0, y0, x1, y1) == (left, top, right, bottom):
            return self._decode(level, x0, y0, x1, y1)
        canvas = np.full((bottom - top, right - left, 3), 255, np.uint8)
        if x0 < x1 and y0 < y1:
            canvas[y0 - top : y1 - top, x0 - left : x1 - left] = self._decode(level, x0, y0, x1, y1)
        return canvas

    def _decode(self, level: Level, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        try:
            if level.direct:
                return level.direct.read(left, top, right, bottom)
            return self._reader.region(level.number, left, top, right, bottom)
        except Unsupported as error:
            raise refusal(self.path, *error.args) from None
        except READ_ERRORS as error:
            cause = f"holds damaged image data, or a kind that cannot be read here ({error})"
            raise refusal(self.path, cause, EXPORT_OR_REPLACE) from None


def pixel_size(where: str | Path, stated: float, given: float | None, default: float | None = None) -> float:
    """The given size, else the stated one (0 for none) if it is plausible, else the default."""
    low, high = PLAUSIBLE_MPP
    mpp = given or (stated if low <= stated <= high else default or stated)
    if not low <= mpp <= high:
        cause = f"a pixel size of {mpp:.3g} µm is implausible" if mpp else "states no pixel size"
        raise refusal(where, cause, "Give it in cohort.mpp (or --mpp), or in the slide table's mpp column.")
    return mpp
