"""Square minimum and maximum filters on bool or uint8 [H, W].

SciPy's filters work in doubles, line by line, which is too slow for tissue masks. These take a few passes
over the whole array, and each pass doubles the window.
"""

import numpy as np


def _filtered(image: np.ndarray, size: int, extreme: np.ufunc) -> np.ndarray:
    image = np.pad(image, (size // 2, (size - 1) // 2), "edge")
    reach = 1
    while reach < size:
        step = min(reach, size - reach)
        image = extreme(image[step:], image[:-step])
        image = extreme(image[:, step:], image[:, :-step])
        reach += step
    return image


def dilated(image: np.ndarray, size: int) -> np.ndarray:
    return _filtered(image, size, np.maximum)


def eroded(image: np.ndarray, size: int) -> np.ndarray:
    return _filtered(image, size, np.minimum)


def local_range(image: np.ndarray, size: int) -> np.ndarray:
    return dilated(image, size) - eroded(image, size)


def odd_px(length_um: float, mpp: float) -> int:
    """A length in µm as an odd filter size in pixels. An even size would shift the image."""
    return max(3, 2 * int(length_um / mpp / 2) + 1)
