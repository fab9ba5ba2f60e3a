"""An H&E slide, and perhaps an IHC slide of the same section that is registered to it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import skimage

from histotailor.slides import patches
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.tiles.view import View

WINDOWS = 24
WINDOW_UM, WINDOW_PX = 384, 96
LARGEST_SHIFT_UM = 16
FEWEST_ALIGNED = 0.75


class SlidePair(NamedTuple):
    he: Slide
    ihc: Slide | None = None

    def read(self, x: float, y: float, size_um: float, view: View) -> np.ndarray:
        """`x` and `y` are the H&E slide's pixels. The two slides agree in microns."""
        slide = self.he if view.stain == "he" else self.ihc
        assert slide, "scan refuses a method whose IHC is missing"
        across, down = slide.square_px(1) / self.he.square_px(1)
        return slide.read(x * across, y * down, size_um, view.size_px)

    def aligned_share(self, tissue: Tissue) -> float:
        """The share of windows on the tissue in which the two slides lie within LARGEST_SHIFT_UM."""
        corners = patches.choose(self.he, tissue, WINDOW_UM, WINDOWS, np.random.default_rng(0))
        return float(np.mean([self._shift_um(x, y) <= LARGEST_SHIFT_UM for x, y in corners] or [False]))

    def _shift_um(self, x: float, y: float) -> float:
        greys = [self.read(x, y, WINDOW_UM, View(stain, WINDOW_PX)).mean(2) for stain in ("he", "ihc")]
        if not min(map(np.ptp, greys)):
            return np.inf
        tapered = [
            (grey - grey.mean()) * skimage.filters.window(("tukey", 0.3), grey.shape) for grey in greys
        ]
        return np.hypot(*skimage.registration.phase_cross_correlation(*tapered)[0]) * WINDOW_UM / WINDOW_PX


@contextmanager
def open_pair(he: Path, mpp: float, ihc: Path | None, ihc_mpp: float) -> Iterator[SlidePair]:
    with Slide(he, mpp) as first, Slide(ihc, ihc_mpp) if ihc else nullcontext() as second:
        yield SlidePair(first, second)
