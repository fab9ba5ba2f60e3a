"""The one way in which pixels are resampled: Pillow's bicubic filter, with vector instructions."""

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)


def resized(
    pixels: np.ndarray, size_px: int, box: tuple[float, float, float, float] | None = None
) -> np.ndarray:
    """uint8 [H, W, 3] to a square. `box` is the left, top, width and height of the part that fills it."""
    source = ImageData(pixels.shape[1], pixels.shape[0], PixelType.U8x3, pixels.tobytes())
    target = ImageData(size_px, size_px, PixelType.U8x3)
    Resizer().resize(source, target, ResizeOptions(BICUBIC, crop_box=CropBox(*box) if box else None))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size_px, size_px, 3).copy()
