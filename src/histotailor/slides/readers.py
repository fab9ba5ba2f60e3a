"""Readers: a file's levels and pixels, with no notion of scale. OpenSlide reads all that it can."""

import logging
import math
import os
import re
import struct
import threading
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import openslide
import tifffile
from defusedxml import ElementTree
from PIL import Image

from histotailor.problems import refusal
from histotailor.slides import formats

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file gets one message, which is ours

LARGEST_PLAIN_PX = 250_000_000
Image.MAX_IMAGE_PIXELS = None  # each place that opens an image has its own limit
MICRONS = {"µm": 1, "um": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
REPLACE = "Copy or scan it again, or exclude it."


class Reader(Protocol):
    """`properties` have OpenSlide's names."""

    properties: Mapping[str, str]
    sizes: list[tuple[int, int]]
    downsamples: list[float]

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """A box within a level, in that level's pixels, as uint8 [H, W, 3]."""

    def close(self) -> None: ...


def open_reader(path: Path) -> Reader:
    suffix = path.suffix.lower()
    try:
        if suffix in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                is_ome, is_tiled = tiff.is_ome, tiff.pages.first.is_tiled
            if is_ome or not is_tiled:
                return Ome(path) if is_ome else Plain(path)
        return Plain(path) if suffix in formats.PLAIN else OpenSlide(path)
    except (openslide.OpenSlideError, OSError, ValueError, LookupError, struct.error, SyntaxError) as error:
        raise refusal(path, *_explained(path, error)) from None


def _explained(path: Path, error: Exception) -> tuple[str, str]:
    if not path.exists():
        return "does not exist", "Correct its path, or mount its folder."
    if path.suffix.lower() in formats.OTHERS:
        name, command = formats.OTHERS[path.suffix.lower()]
        return f"is {name}, which cannot be read here", formats.conversion(path, command)
    if not path.stat().st_size:
        return "is empty", REPLACE
    if path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
        return f"lacks its data folder, {path.stem}", "Copy that folder beside it."
    if code := re.search(r"compression: (\d+)", str(error)):
        with suppress(ValueError):
            name = tifffile.COMPRESSION(int(code[1])).name
            return f"has {name} compression, which OpenSlide cannot read", formats.conversion(
                path, formats.VIPS
            )
    return f"cannot be opened as a slide ({error})", REPLACE


def require_whole(path: Path) -> None:
    """Refuses a TIFF that ends before its last tile does, as one does after a broken copy."""
    if path.suffix.lower() not in (".svs", ".tif", ".tiff", ".scn", ".bif"):  # NDPI's offsets wrap at 4 GB
        return
    # What is no TIFF at all is named when it is opened.
    with suppress(ValueError, LookupError, struct.error), tifffile.TiffFile(path) as tiff:
        ends = [np.add(page.dataoffsets, page.databytecounts).max(initial=0) for page in tiff.pages]
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if max(ends, default=0) > path.stat().st_size or any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise refusal(path, "is cut short", REPLACE)


class OpenSlide:
    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        self.properties: Mapping[str, str] = self._slide.properties
        self.sizes, self.downsamples = list(self._slide.level_dimensions), list(self._slide.level_downsamples)

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        corner = round(left * self.downsamples[level]), round(top * self.downsamples[level])
        return np.asarray(on_white(self._slide.read_region(corner, level, (right - left, bottom - top))))

    def close(self) -> None:
        self._slide.close()


class Ome:
    """OME-TIFF, whose levels are sub-images that OpenSlide does not see, and whose colours may be planes."""

    def __init__(self, path: Path) -> None:
        self._tiff = tifffile.TiffFile(path)
        number, image = max(enumerate(self._tiff.series), key=lambda pair: pair[1].size)
        extents = image.sizes
        if image.dtype != np.uint8 or image.size // (extents["width"] * extents["height"]) not in (3, 4):
            raise ValueError(f"it is {image.dtype} {image.axes} {image.shape}, and not one 8-bit RGB image")
        self._levels: list[list[Any]] = [list(level.pages) for level in image.levels]
        self.sizes = [(level.sizes["width"], level.sizes["height"]) for level in image.levels]
        self.downsamples = [self.sizes[0][0] / width for width, _ in self.sizes]
        pixels = ElementTree.fromstring(self._tiff.ome_metadata or "").findall(".//{*}Pixels")[number]
        self.properties: Mapping[str, str] = {"openslide.vendor": "ome-tiff"} | {
            f"openslide.mpp-{axis.lower()}": str(
                float(size) * MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            )
            for axis in "XY"
            if (size := pixels.get(f"PhysicalSize{axis}"))
        }

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        planes = [self._plane(page, left, top, right, bottom) for page in self._levels[level][:3]]
        pixels = np.concatenate(planes, 2)
        return np.asarray(on_white(Image.fromarray(pixels))) if pixels.shape[2] == 4 else pixels

    def _plane(self, page: Any, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        key = page.keyframe
        height, width = (
            (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
        )
        across, down = math.ceil(key.imagewidth / width), math.ceil(key.imagelength / height)
        rows, columns = range(top // height, -(-bottom // height)), range(left // width, -(-right // width))
        separate = key.shaped[0]
        canvas = np.full((len(rows) * height, len(columns) * width, separate, key.shaped[-1]), 255, np.uint8)
        for plane, row, column in product(range(separate), rows, columns):
            index = (plane * down + row) * across + column
            if length := page.databytecounts[index]:
                data = os.pread(self._tiff.filehandle.fileno(), length, page.dataoffsets[index])
                block = key.decode(data, index, jpegtables=page.jpegtables)[0][0]
                y, x = (row - rows[0]) * height, (column - columns[0]) * width
                canvas[y : y + block.shape[0], x : x + block.shape[1], plane] = block
        y, x = top % height, left % width
        return canvas.reshape(*canvas.shape[:2], -1)[y : y + bottom - top, x : x + right - left]

    def close(self) -> None:
        self._tiff.close()


class Plain:
    """An ordinary image, held in memory. It states no scale: dots per inch are not a microscope's."""

    def __init__(self, path: Path) -> None:
        self._image, self._lock = Image.open(path), threading.Lock()
        width, height = self._image.size
        if width * height > LARGEST_PLAIN_PX:
            self._image.close()
            cause = (
                f"has {width} × {height} px, and the limit for an image with no tiles is {LARGEST_PLAIN_PX:,}"
            )
            raise refusal(path, cause, formats.conversion(path, formats.VIPS))
        if self._image.mode.startswith(("I", "F")):
            raise ValueError("it is greyscale of over 8 bits")
        self.properties: Mapping[str, str] = {"openslide.vendor": "image"}
        self.downsamples = [1.0, 4.0, 16.0]
        self.sizes = [(math.ceil(width / step), math.ceil(height / step)) for step in self.downsamples]
        self._levels: list[Image.Image] = []

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        with self._lock:
            if not self._levels:
                whole = self._image if self._image.mode == "RGB" else on_white(self._image)
                self._levels = [whole, whole.reduce(4), whole.reduce(16)]
        return np.asarray(self._levels[level].crop((left, top, right, bottom)))

    def close(self) -> None:
        self._image.close()


def on_white(image: Image.Image) -> Image.Image:
    """RGB, with transparent areas as glass instead of black."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    return canvas
