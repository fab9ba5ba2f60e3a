"""Where a slide has tissue."""

import io
import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy
import shapely
from PIL import Image, ImageDraw

from histotailor.slides.filters import dilated, eroded, local_range, odd_px
from histotailor.slides.glass import (
    MIN_STAIN,
    blank_areas,
    glass_colour,
    is_fill,
    subsampled_planes,
    transmittance,
)
from histotailor.slides.grid import Side
from histotailor.slides.ink import DENSITY, find_ink
from histotailor.slides.slide import Slide

MASK_MPP = 8.0
LARGEST_MASK_PX = 25_000_000  # 40 × 40 mm. Beyond that the mask is coarser
BLOCK_PX = 256
FAINTEST, TEXTURE = 2, 6  # grey levels: more than JPEG leaves on bare glass, in hue and between neighbours
SAMPLE = 3  # one pixel in this many tells a piece's colour
WIDEST_GAP_UM = 56
LARGEST_HOLE_UM2 = 500**2  # alveoli, fat and lumens are tissue
LARGEST_SPECK_UM2 = 70**2
LINE_WIDTH_UM, LINE_LENGTH_UM = 90, 2000  # a coverslip's edge is thinner and longer than any core
NEARLY_ALL, ALMOST_NONE, SMALLEST_MARGIN = 0.9, 0.005, 0.1  # shares of the scanned area
THUMBNAIL_PX = 1024
PNG = b"\x89PNG"


def _stain(planes: list[np.ndarray], ink: np.ndarray) -> np.ndarray:
    """Which pixels hold stain, from transmittances as uint8 [H, W]. The test is that of `stained`.

    Its threshold falls for a faint slide. An even haze, as the mountant beside a section has, must pass a
    higher one.
    """
    red, green, blue = planes
    hue = np.maximum(np.maximum(red, blue), green) - green
    unevenness, few = local_range(green, 3), np.s_[::5, ::5]
    noise = unevenness[few][green[few] > 250]  # of bare glass
    is_textured = unevenness > int(np.clip(3 * np.median(noise) if noise.size else 0, TEXTURE, 3 * TEXTURE))
    sample = hue[few][is_textured[few] & ~ink[few]]
    usual = np.median(sample[sample > FAINTEST]) if (sample > FAINTEST).any() else 255
    low = int(np.clip(0.3 * usual, FAINTEST, 255 * MIN_STAIN))
    high = int(np.clip(0.4 * usual, 255 * MIN_STAIN, 18))
    # Dense DAB passes too little light for a difference to show, but passes twice as much red as blue.
    is_brown = (red > green) & (red // 2 > blue) & (green >= blue)
    return ((hue > high) | (is_textured & (hue > low)) | is_brown) & ~ink


def _without_small(mask: np.ndarray, largest_px: float, connectivity: int = 1) -> np.ndarray:
    pieces, _ = scipy.ndimage.label(mask, scipy.ndimage.generate_binary_structure(2, connectivity))
    is_kept = _areas(pieces) > largest_px
    is_kept[0] = False
    return mask if is_kept[1:].all() else is_kept.take(pieces)


def _areas(pieces: np.ndarray) -> np.ndarray:
    """The pixels of each numbered piece, and of the background first. Counting runs spares a pass."""
    flat = pieces.ravel()
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    return np.bincount(flat[starts], np.diff(starts, append=len(flat)))


def _with_holes_filled(mask: np.ndarray, largest_px: float) -> np.ndarray:
    """A gap at the image's edge is margin if there is open glass elsewhere, and else a lumen cut in two."""
    gaps, _ = scipy.ndimage.label(~mask)
    is_open = _areas(gaps) > largest_px
    is_open[0] = False
    edge = np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])
    is_open[edge[edge > 0]] |= is_open[edge].any()
    return (~is_open).take(gaps)


def _find(overview: np.ndarray, glass: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """The tissue and the ink."""
    planes = transmittance(overview, glass)
    ink = find_ink(planes, mpp)
    mask = _without_small(_stain(planes, ink), 4, connectivity=2)
    gap = odd_px(WIDEST_GAP_UM, mpp)
    mask = eroded(dilated(mask, gap), gap)

    # Streaky red ink has the colour of blood, so it goes only where a whole piece is red.
    pieces, count = scipy.ndimage.label(mask)
    sampled = np.flatnonzero(mask)[::SAMPLE]
    areas = _areas(pieces) * (np.arange(count + 1) > 0)
    red, green, blue = (DENSITY[plane.take(sampled)] for plane in planes)
    is_red = (blue > 0.75 * green) & (red < 0.3 * green)
    is_ink = np.bincount(pieces.take(sampled), is_red - 0.8, count + 1) > 0
    boxes = scipy.ndimage.find_objects(pieces)
    lengths = np.array([1] + [math.hypot(*mask[box].shape) for box in boxes])
    is_line = (lengths * mpp > LINE_LENGTH_UM) & (areas / lengths * mpp < LINE_WIDTH_UM)
    for number in np.flatnonzero(is_ink | is_line):
        box = boxes[number - 1]
        piece = pieces[box] == number
        ink[box] |= piece & is_ink[number]
        mask[box] &= ~piece
    del pieces, sampled

    mask = _with_holes_filled(mask, LARGEST_HOLE_UM2 / mpp**2) & ~ink
    return _without_small(mask, LARGEST_SPECK_UM2 / mpp**2), ink


def _drawn(given: bytes, shape: tuple[int, ...], scale: np.ndarray) -> np.ndarray:
    """A user's own mask: a PNG of the whole slide, or an area as WKB in level-0 pixels."""
    if given.startswith(PNG):
        return np.array(Image.open(io.BytesIO(given)).resize((shape[1], shape[0]), Image.Resampling.NEAREST))
    area, across = shapely.from_wkb(given), (np.arange(shape[1]) + 0.5) * scale[0]
    shapely.prepare(area)
    return np.array([shapely.contains_xy(area, across, (row + 0.5) * scale[1]) for row in range(shape[0])])


def covered(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The mask at points [N, 2] in its piece_numbers pixels, and false outside it."""
    cells = np.floor(points).astype(int)
    inside = ((cells >= 0) & (cells < mask.shape[::-1])).all(1)
    return inside & mask[cells[:, 1] * inside, cells[:, 0] * inside]


@dataclass(frozen=True)
class Tissue:
    overview: np.ndarray  # uint8 [H, W, 3]
    mask: np.ndarray  # bool [H, W]
    ink: np.ndarray  # bool [H, W]: pen marks, and a scanner's black fill
    glass: np.ndarray
    scale: np.ndarray  # level-0 pixels per mask pixel, across and down

    @classmethod
    def find(cls, slide: Slide, given: bytes = b"") -> "Tissue":
        area_um2 = slide.width * slide.height * slide.mpp**2 * slide.aspect
        mpp = max(MASK_MPP, math.sqrt(area_um2 / LARGEST_MASK_PX))
        scale = slide.square_px(mpp)
        width, height = np.ceil(np.divide((slide.width, slide.height), scale)).astype(int)
        overview, block = np.empty((height, width, 3), np.uint8), min(BLOCK_PX, max(width, height))
        for y, x in product(range(0, height, block), range(0, width, block)):
            pixels = slide.read(x * scale[0], y * scale[1], block * mpp, block)
            overview[y : y + block, x : x + block] = pixels[: height - y, : width - x]
        glass = glass_colour(overview)
        if given:
            return cls(
                overview, _drawn(given, overview.shape, scale), np.zeros((height, width), bool), glass, scale
            )
        return cls(overview, *_find(overview, glass, mpp), glass, scale)

    def warnings(self) -> list[str]:
        """Short phrases that say why the mask may be wrong. A sound mask has none."""
        if not self.mask.any():
            return ["no tissue was found"]
        planes = subsampled_planes(self.overview)
        mask, ink = subsampled_planes(np.stack([self.mask, self.ink], 2))
        scanned = ~is_fill(planes)
        # A margin is told by its evenness alone, since a wrong mask comes from a wrong colour of glass.
        areas = blank_areas(planes, scanned)
        is_edge = dilated(np.pad(~scanned, 1, constant_values=True), 7)[1:-1, 1:-1]
        at_edge = np.unique(areas[is_edge & (areas > 0)])
        # A small image's corners are no larger than the holes that count as tissue.
        sizes_um2 = np.bincount(areas.ravel())[at_edge] * self.mask.size / areas.size * MASK_MPP**2
        margin = np.isin(areas, at_edge[sizes_um2 > LARGEST_HOLE_UM2])
        covered_px, scanned_px = (mask & scanned).sum(), scanned.sum()
        if covered_px > NEARLY_ALL * scanned_px and (mask & margin).sum() > SMALLEST_MARGIN * scanned_px:
            return ["the mask covers nearly all of the slide, its margin too"]
        is_dark = scanned & ~ink & (planes[1] < 0.8 * self.glass[1])
        if covered_px < ALMOST_NONE * scanned_px or covered_px < is_dark.sum() / 10:
            return ["the mask covers almost none of the slide"]
        return []

    def share(self, corners: np.ndarray, side: Side) -> np.ndarray:
        """The tissue's share of each square, given their corners [N, 2] and side in level-0 pixels."""
        width, height = np.round(side / self.scale).astype(int).clip(1)
        starts = np.round(corners / self.scale).astype(int)
        counts = [
            np.count_nonzero(self.mask[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)])
            for x, y in starts
        ]
        return np.array(counts) / (width * height)

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Which level-0 points [N, 2] lie on tissue."""
        return covered(self.mask, points / self.scale)

    def points(self, rng: np.random.Generator, count: int, box: tuple[float, ...]) -> np.ndarray:
        """Random level-0 points [N, 2] of the tissue within a box, or none if it holds no tissue."""
        first, last = np.ceil(box[:2] / self.scale).astype(int), (box[2:] / self.scale).astype(int).clip(0)
        part = self.mask[first[1] : last[1], first[0] : last[0]]
        found = np.flatnonzero(part)
        rows, columns = np.divmod(
            rng.choice(found, min(count, len(found)), replace=False), max(1, part.shape[1])
        )
        return (np.c_[columns, rows] + first + rng.random((len(rows), 2))) * self.scale

    def bounds(self) -> tuple[float, ...]:
        """Left, top, right and bottom of the tissue, in level-0 pixels."""
        columns, rows = np.flatnonzero(self.mask.any(0)), np.flatnonzero(self.mask.any(1))
        if not len(rows):
            return (0, 0, 0, 0)
        return tuple(np.tile(self.scale, 2) * (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))

    def thumbnail(self, corners: np.ndarray, side: Side, size_px: int = THUMBNAIL_PX) -> Image.Image:
        """The slide with all but its tissue greyed out, and the given squares outlined."""
        zoom = min(4, size_px / max(self.mask.shape))
        size = max(1, round(self.mask.shape[1] * zoom)), max(1, round(self.mask.shape[0] * zoom))
        picture = Image.fromarray(self.overview).resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
        shaded = picture.point(lambda value: value * 3 // 4)
        picture = Image.composite(picture, shaded, Image.fromarray(self.mask).resize(size))
        draw = ImageDraw.Draw(picture)
        for corner in corners:
            box = np.array([corner, corner + side]) * zoom / self.scale
            draw.rectangle(box.ravel().tolist(), outline=(0, 114, 178), width=2)
        return picture
