"""A tile's look, apart from what it shows: its stain, its focus and any ink. It tells unfamiliar tiles."""

import numpy as np
import pandas as pd

from histotailor.slides.quality import sharpness

APPEARANCE = ["green", "blue", "ink", "sharpness"]
# Beyond the range of the training tiles, this much is still allowed: about what two labs' H&E differ by.
TOLERANCE = np.array([0.03, 0.04, 0.1, 0.04])
RARE = 0.005
REASONS = {"ink": "ink", "green": "stain", "blue": "stain", "sharpness": "blur"}

Ranges = dict[str, tuple[float, float]]


def measure_appearance(image: np.ndarray) -> dict[str, float]:
    """Of uint8 [H, W, 3]: the median shares of green and blue in its density, its ink, and its focus."""
    step = max(1, len(image) // 56)
    few = image[::step, ::step]
    density = -np.log(np.maximum(few.reshape(-1, 3), 8) / np.float32(255))
    density = density[density.sum(1) > 0.45]
    shares = (
        np.median(density / density.sum(1, keepdims=True), 0)
        if len(density) > few.size / 100
        else [np.nan] * 3
    )
    values = (shares[1], shares[2], _inked(few).mean(), sharpness(image))
    return dict(zip(APPEARANCE, map(float, values), strict=True))


def _inked(rgb: np.ndarray) -> np.ndarray:
    """Blue, green or black pixels. Saved models hold ranges of this, so the rule must not change."""
    red, green, blue = (-np.log(np.maximum(rgb[..., c], 8) / np.float32(255)) for c in range(3))
    least = np.minimum(np.minimum(red, green), blue)
    is_black = (least > 0.9) & (least > 0.75 * np.maximum(red, green))
    return (red > np.maximum(1.25 * green + 0.05, 0.35)) | is_black


def familiar_ranges(looks: pd.DataFrame) -> Ranges:
    """Less ink and more sharpness than in training are no cause for doubt."""
    low, high = (
        looks[APPEARANCE].quantile(RARE).fillna(0) - TOLERANCE,
        looks[APPEARANCE].quantile(1 - RARE).fillna(1) + TOLERANCE,
    )
    low["ink"], high["sharpness"] = 0, 9
    return {name: (round(low[name], 4), round(high[name], 4)) for name in APPEARANCE}


def unfamiliar_reasons(looks: pd.DataFrame, ranges: Ranges) -> np.ndarray:
    """For each tile, why it is unfamiliar, or empty text."""
    outside = [(looks[name] < ranges[name][0]) | (looks[name] > ranges[name][1]) for name in REASONS]
    return np.select(outside, list(REASONS.values()), "")
