"""Signs that a slide needs a look."""

import numpy as np
import scipy

from histotailor.slides import patches
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue

WINDOWS, WINDOW_PX, WINDOW_MPP = 24, 96, 1.0
BLURRED = 0.15  # sharp scans give 0.2 to 0.5, and about this under a Gaussian blur of 1.5 pixels
FLAT = 3  # grey levels. A lumen has no detail to lose
NOISE = 0.5


def sharpness(image: np.ndarray) -> float:
    """The finest detail as a share of the detail at the size of nuclei, which does not depend on contrast."""
    green = image[..., 1].astype(float)
    fine, coarse = (scipy.ndimage.gaussian_filter(green, sigma) for sigma in (0.7, 3))
    detail = (green - coarse).std()
    # A file's own noise would pass for detail in pale tissue.
    return np.sqrt(max((green - fine).var() - NOISE**2, 0)) / detail if detail > FLAT else np.nan


def blurred_share(slide: Slide, tissue: Tissue) -> float:
    """Of windows at random places on the tissue."""
    size_um = WINDOW_PX * max(WINDOW_MPP, slide.mpp)
    corners = patches.choose(slide, tissue, size_um, WINDOWS, np.random.default_rng(0))
    values = np.array([sharpness(slide.read(x, y, size_um, WINDOW_PX)) for x, y in corners])
    return float((values < BLURRED).sum() / max(1, np.isfinite(values).sum()))
