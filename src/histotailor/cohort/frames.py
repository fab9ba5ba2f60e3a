"""Puts outlines in a slide's level-0 pixels, and catches those in the wrong frame or at the wrong scale."""

from typing import Any

import numpy as np
import shapely

from histotailor.cohort.annotations.shapes import BOUNDS, FRAMES, HALO, SLIDE
from histotailor.problems import refusal
from histotailor.slides.tissue import PNG, Tissue

SAMPLES = 40
HALO_STEP_PX = 256  # HALO counts from the bounds rounded down to this, as the dlup project found
SCALES = (2, 4, 8, 16, 32, 64, 1 / 2, 1 / 4)
OVERHANG = 0.1  # of the slide's size
TRUST = "If they are right, say so with a frame column in the slide table."


def to_level0(outline: shapely.Geometry, frame: str, slide: Any, where: str) -> shapely.Geometry:
    """Moves an outline from `frame` into level-0 pixels, and refuses one that lies outside the slide.

    `slide` is a row of facts. A mask is taken to cover the whole slide, or else the slide's bounds.
    """
    origin, size = np.array([slide.origin_x, slide.origin_y]), np.array([slide.width, slide.height])
    scale, shift = np.ones(2), _frame_origin(frame, origin)
    if frame not in FRAMES:
        scale, shift = mask_scale(np.array(frame.split("x"), int), slide, where)
    outline = shapely.transform(outline, lambda points: points * scale + shift)
    left, top, right, bottom = outline.bounds
    low, high = origin - OVERHANG * size, np.array([slide.end_x, slide.end_y]) + OVERHANG * size
    if (np.array([left, top]) < low).any() or (np.array([right, bottom]) > high).any():
        cause = f"has a label outside {slide.path}, which is {slide.width} × {slide.height} px"
        fix = "Export it in that slide's level-0 pixels."
        raise refusal(
            where,
            cause,
            fix + " If QuPath ran with --no-crop, set cohort.frame to slide." * bool(origin.any()),
        )
    return outline


def placed_mask(slide: Any, default_frame: str | None) -> bytes:
    """A user's tissue mask, as `Tissue.find` takes it. `slide` has its facts and its row of the table."""
    where = f"the mask of {slide.path}"
    if not slide.mask.startswith(PNG):
        frame = slide.frame or (default_frame if slide.mask_frame == BOUNDS else None) or slide.mask_frame
        return to_level0(shapely.from_wkb(slide.mask), frame, slide, where).wkb
    if mask_scale(np.array(slide.mask_frame.split("x"), int), slide, where)[1].any():
        raise refusal(where, "covers only the slide's bounds", "Save the mask of the whole slide.")
    return slide.mask


def _frame_origin(frame: str, origin: np.ndarray) -> np.ndarray:
    """The level-0 point that a frame counts from."""
    return origin - origin % HALO_STEP_PX if frame == HALO else origin * (frame == BOUNDS)


def mask_scale(size: np.ndarray, slide: Any, where: str) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the shift that take the pixels of a mask of this size to level-0 pixels."""
    origin = np.array([slide.origin_x, slide.origin_y])
    boxes = [
        (np.array([slide.width, slide.height]), origin * 0),
        (np.array([slide.end_x, slide.end_y]) - origin, origin),
    ]
    for extent, start in boxes:
        if abs(size[0] * extent[1] / extent[0] - size[1]) <= 2 + 0.005 * size[1]:
            return extent / size, start
    cause = f"is {size[0]} × {size[1]} px, and {slide.path} is {slide.width} × {slide.height}"
    raise refusal(where, cause, "Save the mask of the whole slide.")


def points_in(outlines: np.ndarray) -> np.ndarray:
    """Points [N, 2] spread over each of the largest outlines."""
    parts = shapely.get_parts(outlines)
    parts = parts[np.argsort(-shapely.area(parts), kind="stable")[:200]]
    samples = [shapely.get_coordinates(shapely.point_on_surface(parts))]
    for part in parts[shapely.area(parts) > 0]:
        points = np.random.default_rng(0).uniform(part.bounds[:2], part.bounds[2:], (SAMPLES * 10, 2))
        samples.append(points[shapely.contains_xy(part, points)][: SAMPLES * 5])
    return np.concatenate(samples)


def misfit(
    tissue: Tissue, outlines: np.ndarray, origin: np.ndarray, frame: str, is_declared: bool
) -> tuple[str, str] | None:
    """The cause and the fix, if placed outlines would lie better on the tissue in another way."""
    points, start = points_in(outlines), _frame_origin(frame, origin)
    share = tissue.covers(points).mean()
    if origin.any() and frame in FRAMES:
        other = tissue.covers(points + (origin if frame == SLIDE else -start)).mean()
        fix = "Set cohort.frame to bounds for QuPath's usual export, or to slide after --no-crop."
        if other > share + 0.1:
            cause = f"{share:.0%} of its annotations lie on tissue, and {other:.0%} would in the other frame"
            return cause, f"{fix} {TRUST}"
        if not is_declared and other > share - 0.05:
            return "has bounds, and the tissue does not show which corner its annotations count from", fix
    for scale in SCALES if share < 0.5 else ():
        if (other := tissue.covers((points - start) * scale + start).mean()) > 0.9:
            cause = (
                f"{share:.0%} of its annotations lie on tissue, and {other:.0%} would at {scale:g}× the scale"
            )
            return cause, f"Export them at full resolution. {TRUST}"
    return None
