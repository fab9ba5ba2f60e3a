"""The colour of a slide's glass, which is seldom white, and which pixels hold stain against it."""

import numpy as np
import scipy
from PIL import Image

from histotailor.slides.filters import dilated, eroded, local_range

MIN_STAIN = 0.025
SURVEY_PX = 128
DIMMEST_GLASS = 70
SMALLEST_BLANK = 0.01  # as a share of the scanned area
SAME_COLOUR, NOISIEST_GLASS = 8, 14  # grey levels


def stained(rgb: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """Which pixels of uint8 [H, W, 3] hold stain.

    Both stains absorb green most, however pale they are, while glass, dust and shadow are grey. So the
    threshold is on hue, and does not depend on how dark the rest of the slide is.
    """
    # Unless it is clipped, a scanner's white fill has a hue against tinted glass.
    red, green, blue = (np.minimum(rgb[..., c] / np.float32(glass[c]), 1) for c in range(3))
    return np.maximum(red, blue) - green > MIN_STAIN


def transmittance(rgb: np.ndarray, glass: np.ndarray) -> list[np.ndarray]:
    """Red, green and blue as uint8 [H, W], as they would be on white glass."""
    tables = np.rint(np.arange(256) * 255 / np.reshape(glass, (3, 1))).clip(0, 255).astype(int)
    return [np.asarray(band) for band in Image.fromarray(rgb).point(tables.ravel().tolist()).split()]


def subsampled_planes(rgb: np.ndarray) -> np.ndarray:
    """A grid of the pixels of [H, W, C], as [C, H, W]. It is fine enough to see a narrow rim of glass."""
    step = int(np.clip((rgb.shape[0] * rgb.shape[1]) ** 0.5 / SURVEY_PX, 2, 8))
    return np.ascontiguousarray(rgb[::step, ::step].transpose(2, 0, 1))


def is_fill(planes: np.ndarray) -> np.ndarray:
    """Pure white and black are a scanner's fill, which says nothing about the glass."""
    return (planes.min(0) == 255) | (planes.max(0) < 12)


def blank_areas(planes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Labels the large, even areas of a survey within the mask `among`. Other pixels get 0.

    An area is even if its local range is not much above that of the evenest tenth of the pixels.
    """
    unevenness, is_scanned = local_range(planes[1], 3), ~is_fill(planes)
    counts = np.bincount(unevenness[among & is_scanned], minlength=1).cumsum()
    noise = np.searchsorted(counts, counts[-1] / 10)
    areas, _ = scipy.ndimage.label(among & (unevenness <= min(2 * noise + 3, NOISIEST_GLASS)))
    return areas * (np.bincount(areas.ravel()) > SMALLEST_BLANK * is_scanned.sum())[areas]


def glass_colour(rgb: np.ndarray) -> np.ndarray:
    """The colour of the blank area around the tissue, whatever its tint.

    An image that is all tissue has none. Its brightest nearly grey pixels serve, or else white.
    """
    planes = subsampled_planes(rgb)
    darkest, brightest = planes.min(0), planes.max(0)
    is_glass = (darkest > 200) & (brightest - darkest < 16)
    is_light = (darkest > DIMMEST_GLASS) & (darkest > brightest // 5 * 3) & (planes[1] > brightest // 4 * 3)
    if (tint := _surrounding_colour(planes, blank_areas(planes, is_light) > 0)) is not None:
        is_glass = (np.abs(planes - tint[:, None, None]) <= SAME_COLOUR).all(0)
    pixels = planes[:, is_glass & (darkest < 255)]
    if not pixels.size:
        return np.full(3, 255)
    return np.median(pixels[:, pixels[1] >= np.percentile(pixels[1], 75)], axis=1)


def _surrounding_colour(planes: np.ndarray, is_blank: np.ndarray) -> np.ndarray | None:
    """The commonest colour of the blank areas that border on tissue, unless the tissue has brighter gaps."""
    # The seam between two blank areas, such as the glass and a grey fill, is too thin to survive erosion.
    is_tissue = eroded(~is_blank & ~is_fill(planes), 7)
    beside = is_blank & dilated(is_tissue, 13)
    colours = planes[:, beside if beside.any() else is_blank & ~is_fill(planes)].astype(np.int16)
    if not colours.size:
        return None
    # The medians of the channels taken apart could mix two colours into a third.
    colour = colours[:, np.argsort(colours.sum(0), kind="stable")[colours.shape[1] // 2]]
    # Stain only ever takes light away, so what is darker than the gaps in the tissue is colloid or mucus.
    is_brighter = (planes[:, is_tissue] > colour[:, None] + 2 * SAME_COLOUR).any(0)
    return None if colour.min() == 255 or is_brighter.sum() > 0.02 * is_brighter.size else colour
