"""The tiles of an open slide, as places to embed."""

from contextlib import nullcontext

import numpy as np

from histotailor.features.places import PlacesToEmbed
from histotailor.problems import refusal
from histotailor.slides.slide import ENLARGEMENT, Slide
from histotailor.tiles.view import View


def slide_places(slide: Slide, source: str, size_um: float, corners: np.ndarray) -> PlacesToEmbed:
    """`source` is the slide's fingerprint, and `corners` [N, 2] are in level-0 pixels."""

    def read(number: int, view: View) -> np.ndarray:
        return slide.read(corners[number, 0], corners[number, 1], size_um, view.size_px)

    return PlacesToEmbed.on_slide(source, slide.mpp, size_um, corners, lambda: nullcontext(read))


def require_scale(slide: Slide, size_um: float | None, size_px: int, enlarge: bool) -> float:
    if not size_um:
        cause = "cannot be mapped by this model, which was trained on tile images of unknown scale"
        raise refusal(slide.path, cause, "Train it with cohort.mpp set.")
    if slide.mpp > size_um / size_px * ENLARGEMENT and not enlarge:
        cause = f"has {slide.mpp:.3g} µm pixels, and the model's tiles {size_um / size_px:.3g}"
        raise refusal(slide.path, cause, "Scan it finer, or pass --enlarge.")
    return size_um


def steps_of(stride: float) -> int:
    """How many steps of that stride make a tile's width."""
    if not 1 / 16 <= stride <= 1 or abs(1 / stride - round(1 / stride)) > 0.05:
        raise refusal(
            "stride", f"{stride} does not divide a tile", "Give 1, 0.5, 0.33, 0.25 and so on, to 0.0625."
        )
    return round(1 / stride)
