"""Images of a whole slide, at any size, whose values say what each pixel is."""

from pathlib import Path

import numpy as np
import shapely
import skimage
import tifffile
from PIL import Image

from histotailor.cohort.annotations.shapes import Drawing, UnreadableError, annotation

SUFFIXES = (".png", ".tif", ".tiff")
LARGEST_PX = 100_000_000


def values_of(path: Path) -> np.ndarray:
    """The mask's values [H, W]. From a pyramid, it reads the finest level within LARGEST_PX."""
    if path.suffix.lower() == ".png":
        with Image.open(path) as image:
            values = np.asarray(image) if image.width * image.height <= LARGEST_PX else None
    else:
        with tifffile.TiffFile(path) as tiff:
            levels = (level for level in tiff.series[0].levels if np.prod(level.shape[:2]) <= LARGEST_PX)
            values = next((level.asarray() for level in levels), None)
    if values is None:
        raise UnreadableError(f"it has over {LARGEST_PX:,} pixels: save it smaller", "")
    if values.ndim == 3:
        colours = values[..., : 3 if values.shape[2] > 2 else 1]
        if colours[..., 1:].any() and (colours != colours[..., :1]).any():
            raise UnreadableError("it is in colour: save it with one channel, or a palette", "")
        values = values[..., 0]
    return values.astype(np.uint8) if values.dtype == bool else values


def read(path: Path, classes: dict[int, str | None]) -> Drawing:
    values = values_of(path)
    present = np.unique(values).tolist()
    if unknown := [value for value in present if value and value not in classes]:
        cause = f"cohort.mask_values does not say what the value {unknown[0]} is"
        raise UnreadableError(cause, "Give it a class there, or null.")
    annotations = []
    for value in filter(classes.get, present):
        contours = skimage.measure.find_contours(np.pad(values == value, 1), 0.5)
        rings = shapely.MultiLineString([contour[:, ::-1] - 0.5 for contour in contours])
        annotations.append(annotation(classes[value], shapely.build_area(rings).simplify(0)))
    return Drawing(annotations, f"{values.shape[1]}x{values.shape[0]}")
