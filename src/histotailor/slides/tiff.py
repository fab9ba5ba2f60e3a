"""The TIFFs that OpenSlide and Pillow misread: OME-TIFF, colours as planes, z-stacks, and over 8 bits."""

import math
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import tifffile
from defusedxml import ElementTree
from tifffile import COMPRESSION, PHOTOMETRIC

from histotailor.slides import formats
from histotailor.slides.channels import DYES, Channel, require_bright, rgb_order
from histotailor.slides.depth import eight_bits, white_level
from histotailor.slides.formats import Unsupported

MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ["µm", "μm", "um", "micron", "microns", r"\u00B5m"], 1
)
RESOLUTION_UNITS_UM = {tifffile.RESUNIT.CENTIMETER: 1e4, tifffile.RESUNIT.INCH: 25400}
WINDOW_PX = 256
FOCUS_WINDOWS = 8
KEPT_BYTES = 32 << 20

Box = tuple[int, int, int, int]


def is_ordinary(tiff: tifffile.TiffFile) -> bool:
    """Whether the image is one page of 8 bits or fewer, which any reader takes the right colours from."""
    image = _largest_image(tiff)
    page = image.keyframe
    has_channels = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 2
    return page.dtype in (np.uint8, bool) and image.size == page.size and not has_channels


def header_mpp(description: str) -> dict[str, str]:
    """The pixel size in a header like Aperio's, which Motic and others write under their own names."""
    match = re.search(r"(?:^|[|;\n])\s*MPP\s*=\s*(\d*[.,]?\d+)", description)
    return {f"openslide.mpp-{axis}": match[1].replace(",", ".") for axis in "xy"} if match else {}


class Tiff:
    """The largest image in the file, at its sharpest focal plane. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._tiff = tifffile.TiffFile(path)
        try:
            self._open(path)
        except BaseException:
            self._tiff.close()
            raise

    def _open(self, path: Path) -> None:
        image = _largest_image(self._tiff)
        first = image.keyframe
        _require_decodable(path, first)
        levels = _pyramid(self._tiff, image)
        self.sizes = [(level.keyframe.imagewidth, level.keyframe.imagelength) for level in levels]
        self.tile_sizes = [(level.keyframe.tilewidth, level.keyframe.tilelength) for level in levels]
        self.downsamples = [self.sizes[0][0] / width for width, _ in self.sizes]
        self._pages = [_pages_by_plane(path, self._tiff, level) for level in levels]
        planes, pages = self._pages[0].shape

        channel_count, is_rgb = pages * first.samplesperpixel, first.photometric != PHOTOMETRIC.MINISBLACK
        self.properties: Mapping[str, str]
        self.properties, channels, bits = _metadata(self._tiff, image, channel_count)
        self._order = rgb_order(channels, channel_count, is_rgb and pages == 1)
        if channel_count == 4 and pages == 1 and (is_rgb or first.extrasamples[-1]):
            self._order.append(3)

        block_bytes = math.prod(first.chunks) * image.dtype.itemsize
        self._block = lru_cache(max(channel_count, KEPT_BYTES // block_bytes))(self._read_block)
        self._dtype, self._plane = image.dtype, planes // 2
        self._white: float = 255 if image.dtype == np.uint8 else 0
        if not self._white or not is_rgb:
            windows = [self._read_raw(-1, self._plane, box)[::2, ::2, :3] for box in self._windows(-1, 4)]
            sample = np.concatenate([window.reshape(-1, 1, 3) for window in windows])
            self._white = white_level(sample, bits or first.bitspersample)
            require_bright(eight_bits(sample, self._white))
        if planes > 1:
            self._plane = self._sharpest_plane(planes)

    def region(self, level: int, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        return eight_bits(self._read_raw(level, self._plane, (left, top, right, bottom)), self._white)

    def close(self) -> None:
        self._tiff.close()
        self._block.cache_clear()

    def _read_raw(self, level: int, plane: int, box: Box) -> np.ndarray:
        """The file's own values as [H, W, 3 or 4]. Where it stores nothing they are the largest possible."""
        left, top, right, bottom = box
        pages = self._pages[level][plane]
        keyframe = pages[0].keyframe
        width, height, across, down = _block_grid(keyframe)
        planar, interleaved = keyframe.shaped[0], keyframe.shaped[-1]
        fill = np.nan if self._dtype.kind == "f" else np.iinfo(self._dtype).max
        canvas = np.full((bottom - top, right - left, len(pages) * planar, interleaved), fill, self._dtype)
        for part, y, x in product(
            range(len(pages) * planar),
            range(top - top % height, bottom, height),
            range(left - left % width, right, width),
        ):
            index = (part % planar * down + y // height) * across + x // width
            if pages[part // planar].databytecounts[index]:
                block = self._block(level, plane, part // planar, index)
                block = block[max(0, top - y) : bottom - y, max(0, left - x) : right - x]
                canvas[max(0, y - top) :, max(0, x - left) :, part][: len(block), : block.shape[1]] = block
        canvas = canvas.reshape(bottom - top, right - left, -1)
        return canvas if self._order == [*range(canvas.shape[2])] else canvas.take(self._order, 2)

    def _read_block(self, level: int, plane: int, channel: int, index: int) -> np.ndarray:
        page = self._pages[level][plane, channel]
        data = os.pread(self._tiff.filehandle.fileno(), page.databytecounts[index], page.dataoffsets[index])
        return page.keyframe.decode(data, index, jpegtables=page.jpegtables)[0][0]

    def _windows(self, level: int, steps: int) -> list[Box]:
        """Boxes spread over a level, and at the tiles that compress least, which hold tissue."""
        page, size = self._pages[level][self._plane, 0], self.sizes[level]
        width, height, across, down = _block_grid(page.keyframe)
        heaviest = np.argsort(page.databytecounts[: across * down], kind="stable")[-steps:]
        corners = {(int(index) % across * width, int(index) // across * height) for index in heaviest}
        counts = [-(-length // WINDOW_PX) for length in size]
        spread = ([WINDOW_PX * int((i + 0.5) * count / steps) for i in range(steps)] for count in counts)
        corners |= {(x, y) for x, y in product(*spread)}
        boxes = [(x, y, min(x + WINDOW_PX, size[0]), min(y + WINDOW_PX, size[1])) for x, y in sorted(corners)]
        return [box for box in boxes if self._is_readable(level, box)] or boxes

    def _is_readable(self, level: int, box: Box) -> bool:
        """One damaged tile must not refuse the whole slide."""
        try:
            self._read_raw(level, self._plane, box)
        except (ValueError, RuntimeError):
            return False
        return True

    def _sharpest_plane(self, planes: int) -> int:
        """The plane with the most detail, by the variance of the Laplacian where there is most contrast."""

        def grey(plane: int, box: Box) -> np.ndarray:
            return eight_bits(self._read_raw(0, plane, box), self._white).mean(2, dtype=np.float32)

        boxes = sorted(self._windows(0, 8), key=lambda box: grey(self._plane, box).std())[-FOCUS_WINDOWS:]
        # The Gaussian keeps a camera's noise from passing for detail.
        detail = [
            sum(scipy.ndimage.gaussian_laplace(grey(plane, box), 1.2).var() for box in boxes)
            for plane in range(planes)
        ]
        return int(np.argmax(detail))


def _largest_image(tiff: tifffile.TiffFile) -> Any:
    """The file's largest series. The others are the slide's label, its overview and thumbnails."""
    image = max(tiff.series, key=lambda image: image.keyframe.imagewidth * image.keyframe.imagelength)
    alike = [
        other
        for other in tiff.series
        if (other.shape, other.dtype, len(other)) == (image.shape, image.dtype, 1)
    ]
    if image.kind != "shaped" or len(alike) < 2:
        return image
    # tifffile takes planes that were written one at a time for separate images.
    shape = (len(alike), *image.shape)
    return tifffile.TiffPageSeries([other.keyframe for other in alike], shape, image.dtype, "I" + image.axes)


def _block_grid(page: Any) -> tuple[int, int, int, int]:
    """The width and height of a page's tiles or strips, and how many lie across and down."""
    width, height = page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip
    return width, height, -(-page.imagewidth // width), -(-page.imagelength // height)


def _require_decodable(path: Path, page: Any) -> None:
    fix = formats.conversion(path, formats.VIPS)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise Unsupported(f"has {getattr(page.compression, 'name', 'an unknown')} compression", fix)
    if page.dtype is None or page.dtype.kind not in "uif" or page.dtype == np.int8 or page.imagedepth > 1:
        raise Unsupported(f"holds {page.dtype} samples as {page.axes}, which cannot be read here", fix)
    is_converted = page.photometric == PHOTOMETRIC.YCBCR and "JP" in COMPRESSION(page.compression).name
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) and not is_converted:
        raise Unsupported(f"has {PHOTOMETRIC(page.photometric).name} colours, and not RGB", fix)
    formats.require_small(path, *_block_grid(page)[:2])


def _pyramid(tiff: tifffile.TiffFile, image: Any) -> list[Any]:
    """An image's levels, from the finest.

    tifffile recognises levels by their sizes, and so lists padded ones as separate images.
    """
    levels = list(image.levels)
    if not tiff.is_ome:
        levels += [
            level
            for other in tiff.series
            for level in other.levels
            if other is not image and level.keyframe.is_tiled and level.keyframe.subfiletype == 1
        ]
    depth = image.size // (image.keyframe.imagewidth * image.keyframe.imagelength)
    alike = [
        level
        for level in levels
        if level.size == depth * level.keyframe.imagewidth * level.keyframe.imagelength
        and level.dtype == image.dtype
    ]
    return sorted(alike, key=lambda level: -level.size)


def _pages_by_plane(path: Path, tiff: tifffile.TiffFile, image: Any) -> np.ndarray:
    """An image's pages as [focal planes, channels]."""
    first, pages = image.keyframe, list(image.pages)
    axes = [(axis, length) for axis, length in zip(image.axes, image.shape, strict=True) if length > 1]
    lengths = dict(enumerate(axes[: len(axes) - sum(length > 1 for length in first.shape)]))
    if len(pages) * first.size != image.size or any(
        page is None or page.parent is not tiff for page in pages
    ):
        cause = "does not hold each of its planes as a page of its own"
        raise Unsupported(cause, formats.conversion(path, formats.BIOFORMATS))
    if any(axis not in "CSZIQ" for axis, _ in lengths.values()) and (
        tiff.is_ome or first.samplesperpixel > 1
    ):
        cause = f"is a series of images, with the axes {image.axes}"
        raise Unsupported(cause, "Export the one image that is wanted.")

    colours = [number for number, (axis, _) in lengths.items() if axis in "CS"]
    if not colours and lengths and first.samplesperpixel == 1 and not tiff.is_ome:
        colours = [len(lengths) - 1]  # a stack of grey pages that does not say what they are
    numbers = np.arange(len(pages)).reshape([length for _, length in lengths.values()])
    numbers = np.moveaxis(numbers, colours, range(-len(colours), 0))
    numbers = numbers.reshape(-1, math.prod(lengths[number][1] for number in colours))
    arranged = np.empty(numbers.shape, object)
    for place, number in np.ndenumerate(numbers):
        arranged[place] = pages[number]
    return arranged


def _metadata(tiff: tifffile.TiffFile, image: Any, count: int) -> tuple[dict[str, str], list[Channel], int]:
    """The properties under OpenSlide's names, the channels, and the bits in use if they are stated."""
    if image.kind == "ome":
        root = ElementTree.fromstring(tiff.ome_metadata or "")
        return _ome_metadata(root.findall(".//{*}Pixels")[tiff.series.index(image)])
    page, imagej = image.keyframe, tiff.imagej_metadata or {}
    # Without tiles or ImageJ's unit, a resolution is a printer's dots per inch.
    unit_um = MICRONS.get(imagej.get("unit", "")) or page.is_tiled * RESOLUTION_UNITS_UM.get(
        page.resolutionunit, 0
    )
    properties = {"openslide.vendor": "tiff", "openslide.comment": page.description}
    if unit_um and "XResolution" in page.tags and all(page.resolution):
        for axis, resolution in zip("xy", page.resolution, strict=True):
            properties[f"openslide.mpp-{axis}"] = str(unit_um / resolution)
    labels, tables = imagej.get("Labels", []), imagej.get("LUTs", [])
    channels = [
        Channel(
            labels[number].partition("\n")[0] if isinstance(labels, list) and len(labels) >= count else "",
            tuple(tables[number][:, -1]) if len(tables) == count else (),
        )
        for number in range(count * (page.samplesperpixel == 1))
    ]
    return properties | header_mpp(page.description), channels, 0


def _ome_metadata(pixels: Any) -> tuple[dict[str, str], list[Channel], int]:
    properties = {"openslide.vendor": "ome-tiff"} | {
        f"openslide.mpp-{axis.lower()}": str(
            float(size) * MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        )
        for axis in "XY"
        if (size := pixels.get(f"PhysicalSize{axis}"))
    }
    channels = [
        Channel(
            channel.get("Name", ""),
            tuple((int(channel.get("Color", -1)) % 2**32).to_bytes(4)[:3]),  # a signed integer, as RGBA
            channel.get("ContrastMethod") == "Fluorescence"
            or channel.get("IlluminationType") == "Epifluorescence"
            or bool(DYES.search(channel.get("Fluor", ""))),
        )
        for channel in pixels.findall("{*}Channel")
    ]
    return properties, channels, int(pixels.get("SignificantBits", 0))
