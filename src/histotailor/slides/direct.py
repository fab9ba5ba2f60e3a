"""The fast path for tiled JPEG and JPEG 2000: raw tiles by their offsets, decoded at reduced size."""

import io
import os
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

# Aperio stores RGB in JPEG tiles without saying so. This Adobe segment says so.
RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
START_OF_IMAGE = b"\xff\xd8"
SHRINKS = (1, 2, 4, 8)
# Storage on a network charges by the read, so neighbours that lie together in the file are read together.
RUN_TILES, LONGEST_RUN_BYTES, KEPT_RUNS = 16, 1 << 20, 32
# Neighbouring reads share the tiles along their edges.
KEPT_BYTES = 32 << 20

Decoder = Callable[[bytes, int], np.ndarray]


class DirectLevel:
    """A page of a TIFF, shrunk by its decoder. Threads may share it."""

    def __init__(self, file: int, page: tifffile.TiffPage, decode: Decoder, shrink: int) -> None:
        self.shrink, self._file, self._decode = shrink, file, decode
        # A wavelet's pixel stands on the first of those that it replaces, and not at their centre.
        self.phase = 0 if page.compression == tifffile.COMPRESSION.JPEG else (1 - 1 / shrink) / 2
        self._width, self._height = page.tilewidth // shrink, page.tilelength // shrink
        self._columns = -(-page.imagewidth // page.tilewidth)
        self._offsets, self._lengths = page.dataoffsets, page.databytecounts
        self._run = lru_cache(KEPT_RUNS)(self._read_run)
        self._tile = lru_cache(KEPT_BYTES // (3 * self._width * self._height))(self._read_tile)

    def read(self, left: int, top: int, right: int, bottom: int) -> np.ndarray:
        """A box, in this level's pixels, as uint8 [H, W, 3]."""
        width, height = self._width, self._height
        canvas = np.empty((bottom - top, right - left, 3), np.uint8)
        for y in range(top - top % height, bottom, height):
            for x in range(left - left % width, right, width):
                tile = self._tile(y // height * self._columns + x // width)
                part = tile[max(0, top - y) : bottom - y, max(0, left - x) : right - x]
                canvas[max(0, y - top) :, max(0, x - left) :][: part.shape[0], : part.shape[1]] = part
        return canvas

    def forget(self) -> None:
        self._run.cache_clear()
        self._tile.cache_clear()

    def _read_tile(self, number: int) -> np.ndarray:
        offset, length, shape = self._offsets[number], self._lengths[number], (self._height, self._width, 3)
        if not length:
            return np.full(shape, 255, np.uint8)
        start, run = self._run(number // RUN_TILES)
        data = run[offset - start :][:length] if run else os.pread(self._file, length, offset)
        if (tile := self._decode(bytes(data), self.shrink)).shape != shape:
            raise ValueError("a tile has the wrong size")
        return tile

    def _read_run(self, number: int) -> tuple[int, memoryview | None]:
        own = slice(number * RUN_TILES, (number + 1) * RUN_TILES)
        spans = [
            (at, at + length)
            for at, length in zip(self._offsets[own], self._lengths[own], strict=True)
            if length
        ]
        start, end = min(spans)[0], max(spans)[1]
        together = end - start <= LONGEST_RUN_BYTES
        return start, memoryview(os.pread(self._file, end - start, start)) if together else None


def _jpeg(header: bytes, width: int, height: int, data: bytes, shrink: int) -> np.ndarray:
    return simplejpeg.decode_jpeg(header + data[2:], min_width=width // shrink, min_height=height // shrink)


def _jpeg_2000(mode: str, data: bytes, shrink: int) -> np.ndarray:
    with Image.open(io.BytesIO(data), formats=["JPEG2000"]) as image:
        image.reduce = shrink.bit_length() - 1  # type: ignore[assignment, method-assign]
        image.load()
        return np.asarray(Image.merge(mode, image.split()).convert("RGB"))


def _decoder(file: int, page: tifffile.TiffPage) -> tuple[Decoder, tuple[int, ...]] | None:
    """The page's decoder and the shrinks that it can make, if there is one."""
    kind, colours = tifffile.COMPRESSION, tifffile.PHOTOMETRIC
    if page.compression == kind.JPEG and page.photometric in (colours.RGB, colours.YCBCR):
        header = (
            START_OF_IMAGE + RGB_MARKER * (page.photometric == colours.RGB) + (page.jpegtables or b"")[2:-2]
        )
        return partial(_jpeg, header, page.tilewidth, page.tilelength), SHRINKS
    if page.compression not in (kind.APERIO_JP2000_RGB, kind.APERIO_JP2000_YCBC):
        return None
    first = int(np.argmax(page.databytecounts))
    header = os.pread(file, 1024, page.dataoffsets[first])
    # In the SIZ segment, each component's subsampling; in COD, the number of halvings.
    subsampled, halvings = (
        {*header[43:45], *header[46:48], *header[49:51]} != {1},
        header.find(b"\xff\x52") + 9,
    )
    if subsampled or not 9 <= halvings < len(header):
        return None
    mode = "RGB" if page.compression == kind.APERIO_JP2000_RGB else "YCbCr"
    return partial(_jpeg_2000, mode), SHRINKS[: header[halvings] + 1]


def direct_levels(path: Path, file: int) -> dict[tuple[int, int], list[DirectLevel]]:
    """What the fast path can make of each page, by the page's width and height. `file` is the open path."""
    levels: dict[tuple[int, int], list[DirectLevel]] = {}
    with tifffile.TiffFile(path) as tiff:
        for page in tiff.pages:
            if (
                isinstance(page, tifffile.TiffPage)
                and page.is_tiled
                and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
                and (page.samplesperpixel, page.bitspersample) == (3, 8)
                and page.tilewidth % 8 == page.tilelength % 8 == 0
                and (found := _decoder(file, page))
            ):
                own = [DirectLevel(file, page, found[0], shrink) for shrink in found[1]]
                levels.setdefault((page.imagewidth, page.imagelength), own)
    return levels
