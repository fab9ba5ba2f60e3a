"""Readers: a file's levels and pixels, with no notion of scale. OpenSlide reads all that it can."""

import logging
import math
import re
import struct
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

import imagecodecs
import numpy as np
import openslide
import tifffile
from PIL import Image
from tifffile import COMPRESSION

from histotailor.problems import refusal
from histotailor.slides import formats
from histotailor.slides.channels import BRIGHTFIELD_ONLY, require_bright
from histotailor.slides.depth import eight_bits, on_white, white_level
from histotailor.slides.formats import Unsupported
from histotailor.slides.tiff import Tiff, header_mpp, is_ordinary

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a damaged file gets one message, which is ours

Image.MAX_IMAGE_PIXELS = None  # each place that opens an image has its own limit
# What the libraries raise for a file that they cannot make sense of. imagecodecs' errors are RuntimeErrors.
READ_ERRORS = (
    openslide.OpenSlideError,
    OSError,
    ValueError,
    LookupError,
    RuntimeError,
    SyntaxError,
    struct.error,
)
PILLOW_COMPRESSIONS = {*range(1, 9), COMPRESSION.PACKBITS, COMPRESSION.DEFLATE}
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
REPLACE = "Copy or scan it again, or exclude it."
# A library's error does not say whether the file is damaged, or only of a kind that the library lacks.
EXPORT_OR_REPLACE = (
    "If another viewer shows it, export it from there as SVS or OME-TIFF. If not, restore it or exclude it."
)


class Reader(Protocol):
    """`properties` have OpenSlide's names."""

    properties: Mapping[str, str]
    sizes: list[tuple[int, int]]
    tile_sizes: list[tuple[int, int]]  # zeros for a level with no tiles
    downsamples: list[float]

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """A box within a level, in that level's pixels, as uint8 [H, W, 3]."""

    def close(self) -> None: ...


def open_reader(path: Path) -> Reader:
    try:
        return _reader(path)
    except Unsupported as error:
        raise refusal(path, *error.args) from None
    except READ_ERRORS as error:
        require_not_truncated(path)
        raise refusal(path, *_cause_and_fix(path, error)) from None


def _reader(path: Path) -> Reader:
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor not in (None, *PLAIN_TIFF_VENDORS):
        return OpenSlide(path)
    if not _is_tiff(path):
        return Plain(path) if path.suffix.lower() in (*formats.PLAIN, *formats.TIFF) else OpenSlide(path)
    with tifffile.TiffFile(path) as tiff:
        is_tiled = tiff.pages.first.is_tiled
        # Some builds of OpenSlide do not recognise a big-endian TIFF.
        suits_openslide = is_ordinary(tiff) and (vendor or tiff.byteorder == "<")
        needs_tifffile = tiff.is_ome or not (suits_openslide if is_tiled else _suits_pillow(tiff))
    return Tiff(path) if needs_tifffile else OpenSlide(path) if is_tiled else Plain(path)


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_STARTS


def _suits_pillow(tiff: tifffile.TiffFile) -> bool:
    page = tiff.pages.first
    is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB or page.photometric == tifffile.PHOTOMETRIC.YCBCR
    return is_ordinary(tiff) and (page.compression in PILLOW_COMPRESSIONS or not is_colour)


def _cause_and_fix(path: Path, error: Exception) -> tuple[str, str]:
    if not path.exists():
        return "does not exist", "Correct its path, or mount its folder."
    if path.suffix.lower() in formats.OTHERS:
        name, command = formats.OTHERS[path.suffix.lower()]
        return f"is {name}, which cannot be read here", formats.conversion(path, command)
    if isinstance(error, PermissionError):
        return "may not be read by this user", "Change its permissions."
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
    return f"cannot be opened as a slide ({error})", EXPORT_OR_REPLACE


def require_not_truncated(path: Path) -> None:
    """Refuses a TIFF that ends before its last tile does, as one does after a broken copy."""
    if path.suffix.lower() not in (".svs", *formats.TIFF, ".scn", ".bif"):  # NDPI's offsets wrap at 4 GB
        return
    # A file that is not a TIFF at all is reported later, when it is opened.
    with suppress(*READ_ERRORS), tifffile.TiffFile(path) as tiff:
        ends = [
            np.add(page.dataoffsets, page.databytecounts).max(
                initial=0, where=np.greater(page.databytecounts, 0)
            )
            for page in tiff.pages
        ]
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if max(ends, default=0) > path.stat().st_size or any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise refusal(path, "is cut short", REPLACE)


class OpenSlide:
    def __init__(self, path: Path) -> None:
        self._path, self._slide = path, openslide.OpenSlide(path)
        stated = dict(self._slide.properties)
        if stated["openslide.vendor"] == "generic-tiff":
            stated |= header_mpp(stated.get("openslide.comment", ""))
        self.properties: Mapping[str, str] = stated
        self.sizes, self.downsamples = list(self._slide.level_dimensions), list(self._slide.level_downsamples)
        self.tile_sizes = [
            (int(stated.get(f"{key}-width", 0)), int(stated.get(f"{key}-height", 0)))
            for key in (f"openslide.level[{level}].tile" for level in range(len(self.sizes)))
        ]

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        corner = round(left * self.downsamples[level]), round(top * self.downsamples[level])
        request = corner, level, (right - left, bottom - top)
        try:
            return np.asarray(on_white(self._slide.read_region(*request)))
        except openslide.OpenSlideError:
            # One error spoils a handle for good, and it may have come from another thread's read.
            self._slide = openslide.OpenSlide(self._path)
            with openslide.OpenSlide(self._path) as unshared:
                return np.asarray(on_white(unshared.read_region(*request)))

    def close(self) -> None:
        self._slide.close()


class Plain:
    """An ordinary image, held in memory. It states no scale: dots per inch are not a microscope's."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        width, height = image_size(path)
        formats.require_small(path, width, height)
        self.properties: Mapping[str, str] = {"openslide.vendor": "image"}
        self.downsamples = [1.0, 4.0, 16.0]
        self.sizes = [(math.ceil(width / step), math.ceil(height / step)) for step in self.downsamples]
        self.tile_sizes = [(0, 0)] * len(self.sizes)
        self._levels: list[Image.Image] = []

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        with self._lock:
            if not self._levels:
                whole = whole_image(self._path)
                self._levels = [whole, whole.reduce(4), whole.reduce(16)]
        return np.asarray(self._levels[level].crop((left, top, right, bottom)))

    def close(self) -> None:
        self._levels = []


def _needs_tifffile(path: Path) -> bool:
    if not _is_tiff(path):
        return False
    with tifffile.TiffFile(path) as tiff:
        return not _suits_pillow(tiff)


def image_size(path: Path) -> tuple[int, int]:
    """The width and height of what `whole_image` gives."""
    if _needs_tifffile(path):
        with closing(Tiff(path)) as reader:
            return reader.sizes[0]
    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise Unsupported("is greyscale of over 8 bits", BRIGHTFIELD_ONLY)
        return image.size


def whole_image(path: Path) -> Image.Image:
    """An image that fits in memory, as 8-bit RGB."""
    if _needs_tifffile(path):
        with closing(Tiff(path)) as reader:
            return Image.fromarray(reader.region(0, 0, 0, *reader.sizes[0]))
    with Image.open(path) as image:
        # Pillow keeps only the high byte of 16 bits, which leaves 12 of them nearly black.
        if image.format != "PNG" or image.tile[0].args not in ("RGB;16B", "RGBA;16B"):
            image.load()
            return image if image.mode == "RGB" and not image.has_transparency_data else on_white(image)
    pixels = imagecodecs.png_decode(path.read_bytes())
    step = max(1, len(pixels) // 512)
    pixels = eight_bits(pixels, white_level(pixels[::step, ::step, :3]))
    require_bright(pixels[::step, ::step])
    return Image.fromarray(pixels)
