"""Where a slide has tissue."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
import skimage
from PIL import Image, ImageDraw

from histotailor.slides.slide import Slide

MASK_MPP = 8.0
BLOCK_PX = 256
MIN_STAIN = 0.025
WIDEST_GAP_UM = 56
LARGEST_HOLE_UM2 = 500**2  # alveoli, fat and lumens are tissue
LARGEST_SPECK_UM2 = 70**2
THUMBNAIL_PX = 1024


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
    darkest = pixels.min(1)
    # Pure white is a scanner's fill, which says nothing about the tint of the glass.
    pixels = pixels[(darkest > 200) & (darkest < 255) & (np.ptp(pixels, axis=1) < 16)]
    if not len(pixels):
        return np.full(3, 255)
    return np.median(pixels[pixels[:, 1] >= np.percentile(pixels[:, 1], 75)], axis=0)


@dataclass(frozen=True)
class Tissue:
    overview: np.ndarray  # uint8 [H, W, 3] at MASK_MPP
    mask: np.ndarray  # bool [H, W]
    glass: np.ndarray
    scale: float  # level-0 pixels per mask pixel

    @classmethod
    def of(cls, slide: Slide) -> "Tissue":
        scale = MASK_MPP / slide.mpp
        height, width = math.ceil(slide.height / scale), math.ceil(slide.width / scale)
        blocks = [
            [
                [slide.read(x * scale, y * scale, BLOCK_PX * MASK_MPP, BLOCK_PX)]
                for x in range(0, width, BLOCK_PX)
            ]
            for y in range(0, height, BLOCK_PX)
        ]
        overview = np.block(blocks)[:height, :width]
        glass = glass_colour(overview)
        mask = skimage.morphology.remove_small_objects(stained(overview, glass), max_size=4, connectivity=2)
        gap = round(WIDEST_GAP_UM / MASK_MPP)
        mask = scipy.ndimage.minimum_filter(scipy.ndimage.maximum_filter(mask, gap), gap)
        mask = skimage.morphology.remove_small_holes(mask, max_size=int(LARGEST_HOLE_UM2 / MASK_MPP**2))
        mask = skimage.morphology.remove_small_objects(mask, max_size=int(LARGEST_SPECK_UM2 / MASK_MPP**2))
        return cls(overview, mask, glass, scale)

    def share(self, corners: np.ndarray, side: float) -> np.ndarray:
        """The tissue's share of each square, given their corners [N, 2] and side in level-0 pixels."""
        length = max(1, round(side / self.scale))
        starts = np.round(corners / self.scale).astype(int)
        counts = [
            np.count_nonzero(self.mask[max(y, 0) : max(y + length, 0), max(x, 0) : max(x + length, 0)])
            for x, y in starts
        ]
        return np.array(counts) / length**2

    def points(self, rng: np.random.Generator, count: int, box: tuple[float, ...]) -> np.ndarray:
        """Random level-0 points [N, 2] of the tissue within a box, or none if it holds no tissue."""
        left, top, right, bottom = np.array(box) / self.scale
        left, top = math.ceil(left), math.ceil(top)
        found = np.argwhere(self.mask[top : max(int(bottom), 0), left : max(int(right), 0)])
        chosen = rng.choice(found, min(count, len(found)), replace=False)[:, ::-1] + (left, top)
        return (chosen + rng.random(chosen.shape)) * self.scale

    def bounds(self) -> tuple[float, ...]:
        """Left, top, right and bottom of the tissue, in level-0 pixels."""
        columns, rows = np.flatnonzero(self.mask.any(0)), np.flatnonzero(self.mask.any(1))
        if not len(rows):
            return (0, 0, 0, 0)
        return tuple(self.scale * edge for edge in (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))

    def thumbnail(self, corners: np.ndarray, side: float) -> Image.Image:
        """The slide with all but its tissue greyed out, and the given squares outlined."""
        zoom = THUMBNAIL_PX / max(self.mask.shape)
        size = max(1, round(self.mask.shape[1] * zoom)), max(1, round(self.mask.shape[0] * zoom))
        picture = Image.fromarray(self.overview).resize(size)
        shaded = picture.point(lambda value: value * 3 // 4)
        picture = Image.composite(picture, shaded, Image.fromarray(self.mask).resize(size))
        draw = ImageDraw.Draw(picture)
        for x, y in corners:
            box = np.array([x, y, x + side, y + side]) * zoom / self.scale
            draw.rectangle(box.tolist(), outline=(0, 114, 178), width=2)
        return picture
