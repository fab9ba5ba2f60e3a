"""Pen marks: told from stain by their colour where that is enough, and else by their width and evenness."""

import math

import numpy as np
import scipy

from histotailor.slides.filters import dilated, eroded, local_range, odd_px

SPECK_UM = 40  # anything narrower is pigment or dust
STROKE_UM = 100  # the finest pen is wider, and tissue is seldom even over this width
FRINGE_UM = 40
INK_MPP = 16
DENSE = 1.25  # an optical density, in natural logarithms, that no even pool of eosin has
UNEVENNESS = 10  # grey levels across a stroke, and up to twice that in a light channel. Tissue has over 20
PALEST_INK, GLASS = 160, 225  # in the darkest channel
SHORTEST_LINE_UM = 1000
DENSITY = -np.log(np.arange(256).clip(8) / np.float32(255)).astype(np.float32)
# For each level of green, the level of red below which a pixel is bluer or greener than haematoxylin.
COOL_RED = np.ceil(255 * np.exp(-np.maximum(1.25 * DENSITY + 0.05, 0.35))).astype(np.uint8)

Box = tuple[slice, ...]


def find_ink(planes: list[np.ndarray], mpp: float) -> np.ndarray:
    """bool [H, W], from the transmittances of red, green and blue as uint8 [H, W]."""
    step = max(1, int(INK_MPP / mpp))
    red, green, blue = subsampled = [np.ascontiguousarray(plane[::step, ::step]) for plane in planes]
    speck_px, stroke_px = odd_px(SPECK_UM, mpp * step), odd_px(STROKE_UM, mpp * step)

    is_cool = (red < COOL_RED[green]) & (red < green)
    # Dense DAB is as dark as black ink, but always passes more red than blue.
    is_black = (np.maximum(np.maximum(red, green), blue) < 104) & _is_neutral(red, green, blue)
    # Under blue ink tissue has haematoxylin's hue, but none of the light gaps between its nuclei.
    is_blue = (red < 50) & (red // 4 * 3 <= green + 2) & (blue // 2 > np.maximum(red, green))
    ink = dilated(eroded(is_cool, speck_px), speck_px)
    ink |= dilated(eroded(is_black | is_blue, stroke_px), stroke_px)
    ink |= _find_strokes(subsampled, ink, stroke_px, mpp * step)
    ink = dilated(ink, odd_px(FRINGE_UM, mpp * step) + 2 * (step > 1))
    return ink.repeat(step, 0).repeat(step, 1)[: len(planes[0]), : planes[0].shape[1]]


def _is_neutral(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    red, green, blue = (plane.astype(np.int16) for plane in (red, green, blue))
    return (red - blue <= 2 + red // 12) & (np.maximum(red, blue) - green <= 14 + green // 8)


def _find_strokes(planes: list[np.ndarray], ink: np.ndarray, width_px: int, mpp: float) -> np.ndarray:
    """Finds wide marks that are known `ink` or are as even as ink on glass, and traces each over tissue."""
    darkest = np.minimum(np.minimum(planes[0], planes[1]), planes[2])
    is_even = is_flat = darkest < PALEST_INK
    for plane in planes:
        unevenness, allowed = local_range(plane, width_px), UNEVENNESS + plane // 24
        is_even, is_flat = is_even & (unevenness <= allowed), is_flat & (unevenness <= allowed // 3)
    seeds, strokes = is_even | eroded(ink, width_px), np.zeros_like(ink)
    if not seeds.any():
        return strokes
    is_near_glass = dilated(darkest > GLASS, width_px + 2 * odd_px(FRINGE_UM, mpp))
    marks, _ = scipy.ndimage.label(seeds)
    for number, box in enumerate(scipy.ndimage.find_objects(marks), 1):
        in_mark = marks[box] == number
        if in_mark.sum() < width_px**2 or strokes[box][in_mark].all():
            continue
        depths = scipy.ndimage.distance_transform_cdt(np.pad(in_mark, 1))[1:-1, 1:-1]
        # The lighter part of a mark lies on bare glass, and shows the ink alone.
        colour = np.array([np.percentile(plane[box][in_mark], 75) for plane in planes]).astype(int)
        is_dense_on_glass = DENSITY[colour].max() > DENSE and is_near_glass[box][depths == 1].mean() > 0.4
        if ink[box][in_mark].mean() > 0.5:
            signs = 2
        elif is_flat[box][in_mark].mean() > 0.25 or is_dense_on_glass:
            # Colloid, serum and dense DAB are even too, so a mark needs two signs. One may be its length.
            signs = _colour_signs(colour)
        else:  # tissue that is out of focus is nearly even, but fades towards its edge
            signs = 0
        if signs:
            thickness_px = 2 * depths.max() + width_px
            window, stroke = _trace_stroke(planes, colour, marks, number, box, width_px, thickness_px)
            length_px = math.hypot(*(np.ptp(np.flatnonzero(stroke.any(axis))) for axis in (0, 1)))
            if signs == 2 or length_px > max(3 * thickness_px, SHORTEST_LINE_UM / mpp):
                strokes[window] |= stroke
    return strokes


def _colour_signs(colour: np.ndarray) -> int:
    """Counts a colour's signs of being ink: one if it is dense, and one if it is neither eosin nor DAB."""
    red, green, blue = DENSITY[colour]
    is_eosin = red < 0.45 * green and blue < 0.7 * green
    is_dab = 0.35 * blue < red < green < blue
    return int(max(red, green, blue) > DENSE) + int(not (is_eosin or is_dab))


def _trace_stroke(
    planes: list[np.ndarray],
    colour: np.ndarray,
    marks: np.ndarray,
    number: int,
    box: Box,
    width_px: int,
    thickness_px: int,
) -> tuple[Box, np.ndarray]:
    """Grows a mark into the connected pixels that are at least as dark, as anything under ink is.

    Returns a window of the image, and the stroke's mask within that window.
    """
    limits = (colour * 1.15 + 10).clip(0, 255).astype(np.uint8)
    # Most marks are small, so the window widens only while the stroke runs out of it.
    for reach_px in (4 * thickness_px, 16 * thickness_px, max(marks.shape)):
        window = tuple(slice(max(0, span.start - reach_px), span.stop + reach_px) for span in box)
        is_dark = [plane[window] <= limit for plane, limit in zip(planes, limits, strict=True)]
        cores, mark = eroded(is_dark[0] & is_dark[1] & is_dark[2], width_px), marks[window] == number
        # What is far wider than the stroke is dark tissue.
        cores &= ~dilated(eroded(cores, 2 * thickness_px + 1), 3 * thickness_px)
        pieces, count = scipy.ndimage.label(cores | mark)
        stroke = (np.bincount(pieces[mark], minlength=count + 1) > 0)[pieces]
        if stroke.shape == marks.shape or stroke[1:-1, 1:-1].sum() == stroke.sum():
            break
    return window, dilated(stroke, width_px)
