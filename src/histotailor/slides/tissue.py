"""Where a slide has tissue."""

import io
import math
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
import scipy
import shapely
import skimage
from PIL import Image, ImageDraw

from histotailor.slides.grid import Side
from histotailor.slides.slide import Slide

MASK_MPP = 8.0
LARGEST_MASK_PX = 25_000_000  # 40 × 40 mm. Beyond that the mask is coarser
BLOCK_PX = 256
MIN_STAIN = 0.025
WIDEST_GAP_UM = 56
LARGEST_HOLE_UM2 = 500**2  # alveoli, fat and lumens are tissue
LARGEST_SPECK_UM2 = 70**2
LINE_WIDTH_UM, LINE_LENGTH_UM = 90, 2000  # a coverslip's edge is thinner and longer than any core
THUMBNAIL_PX = 1024
PNG = b"\x89PNG"


def stained(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """Which pixels of uint8 [H, W, 3] hold stain.

    Both stains absorb green most, however pale they are, while glass, dust and shadow are grey. So the
    threshold is on hue, and does not depend on how dark the rest of the slide is.
    """
    red, green, blue = (rgb[..., channel] / np.float32(glass[channel]) for channel in range(3))
    return np.maximum(red, blue) - green > MIN_STAIN


def glass_colour(rgb: np.ndarray) -> np.ndarray:
    """The colour of the brightest nearly grey pixels, or white if there are none."""
    step = max(1, max(rgb.shape) // 512)
    pixels = rgb[::step, ::step].reshape(-1, 3)
    darkest, brightest = (reduce(pick, pixels.T) for pick in (np.minimum, np.maximum))  # faster than min(1)
    # Pure white is a scanner's fill, which says nothing about the tint of the glass.
    pixels = pixels[(darkest > 200) & (darkest < 255) & (brightest - darkest < 16)]
    if not len(pixels):
        return np.full(3, 255)
    return np.median(pixels[pixels[:, 1] >= np.percentile(pixels[:, 1], 75)], axis=0)


def hues(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """bool [3, H, W]: stain; blue, green or black, which no mix of the stains gives; and pure red."""
    red, green, blue = (-np.log(np.maximum(rgb[..., c], 8) / np.float32(glass[c])) for c in range(3))
    least = np.minimum(np.minimum(red, green), blue)
    black = (least > 0.9) & (least > 0.75 * np.maximum(red, green))
    reddish = (blue > 0.75 * green) & (red < 0.3 * green)
    return np.stack([stained(rgb, glass), (red > np.maximum(1.25 * green + 0.05, 0.35)) | black, reddish])


def _find(overview: np.ndarray, glass: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """The tissue and the ink."""
    ndimage, morphology = scipy.ndimage, skimage.morphology
    strips = (overview[top : top + BLOCK_PX] for top in range(0, len(overview), BLOCK_PX))
    mask, ink, red = np.concatenate([hues(strip, glass) for strip in strips], 1)
    # A stroke is wide, unlike a speck of pigment, and has a pale fringe.
    ink = ndimage.maximum_filter(ndimage.minimum_filter(ink, 4), 9)
    mask = morphology.remove_small_objects(mask & ~ink, max_size=4, connectivity=2)
    gap = round(WIDEST_GAP_UM / mpp)
    mask = ndimage.minimum_filter(ndimage.maximum_filter(mask, gap), gap)

    # Red ink has the colour of blood, so it goes only where a whole piece is red.
    pieces, count = ndimage.label(mask)
    areas = np.bincount(pieces[mask], minlength=count + 1)
    is_ink = np.bincount(pieces[mask & red], minlength=count + 1) > 0.8 * areas
    lengths = np.array([1] + [math.hypot(*mask[box].shape) for box in ndimage.find_objects(pieces)])
    is_line = (lengths * mpp > LINE_LENGTH_UM) & (areas / lengths * mpp < LINE_WIDTH_UM)
    ink |= is_ink[pieces]
    mask &= ~(is_ink | is_line)[pieces]
    del pieces

    mask = morphology.remove_small_holes(mask, max_size=int(LARGEST_HOLE_UM2 / mpp**2)) & ~ink
    return morphology.remove_small_objects(mask, max_size=int(LARGEST_SPECK_UM2 / mpp**2)), ink


def _drawn(given: bytes, shape: tuple[int, ...], scale: np.ndarray) -> np.ndarray:
    """A user's own mask: a PNG of the whole slide, or an area as WKB in level-0 pixels."""
    if given.startswith(PNG):
        return np.array(Image.open(io.BytesIO(given)).resize((shape[1], shape[0]), Image.Resampling.NEAREST))
    area, across = shapely.from_wkb(given), (np.arange(shape[1]) + 0.5) * scale[0]
    shapely.prepare(area)
    return np.array([shapely.contains_xy(area, across, (row + 0.5) * scale[1]) for row in range(shape[0])])


def covered(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The mask at points [N, 2] in its own pixels, and false outside it."""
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
    def of(cls, slide: Slide, given: bytes = b"") -> "Tissue":
        area_um2 = slide.width * slide.height * slide.mpp**2 * slide.aspect
        mpp = max(MASK_MPP, math.sqrt(area_um2 / LARGEST_MASK_PX))
        scale = slide.side(mpp)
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
        picture = Image.fromarray(self.overview).resize(size)
        shaded = picture.point(lambda value: value * 3 // 4)
        picture = Image.composite(picture, shaded, Image.fromarray(self.mask).resize(size))
        draw = ImageDraw.Draw(picture)
        for corner in corners:
            box = np.array([corner, corner + side]) * zoom / self.scale
            draw.rectangle(box.ravel().tolist(), outline=(0, 114, 178), width=2)
        return picture
