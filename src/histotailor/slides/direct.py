"""The fast path for tiled JPEG and JPEG 2000: raw tiles by their offsets, decoded at reduced size.

It gives OpenSlide's pixels. A tile that it cannot be sure of is left to OpenSlide.
"""

import io
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from histotailor.slides.readers import Reader

# OpenSlide believes the TIFF's tags about a tile's colours, and libjpeg the tile's own JFIF or Adobe segment.
# So those are replaced by this Adobe segment, and a last byte of 0 for RGB or 1 for YCbCr.
ADOBE_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
JFIF, ADOBE, START_OF_SCAN, END_OF_IMAGE, FRAMES = 0xE0, 0xEE, 0xDA, 0xD9, (0xC0, 0xC1, 0xC2)
START_OF_IMAGE = b"\xff\xd8"
SHRINKS = (1, 2, 4, 8)
# Each read from network storage is slow, so tiles that lie together in the file are read together.
RUN_TILES, LONGEST_RUN_BYTES, KEPT_RUNS = 16, 1 << 20, 32
# Neighbouring reads share the tiles along their edges.
KEPT_BYTES = 32 << 20

Decoder = Callable[[bytes, int], np.ndarray]
BoxReader = Callable[[int, int, int, int], np.ndarray]


class DirectLevel:
    """A page of a TIFF, shrunk by its decoder. Threads may share it.

    `fallback` reads a box of the page through OpenSlide, and `redrawn` has the tiles that always need it.
    """

    def __init__(
        self,
        file: int,
        page: tifffile.TiffPage,
        decode: Decoder,
        shrink: int,
        fallback: BoxReader,
        redrawn: set[int],
    ) -> None:
        self.shrink, self._file, self._decode = shrink, file, decode
        self._fallback, self._redrawn = fallback, redrawn
        # A reduced JPEG 2000 pixel lies on the first of the pixels that it replaces, not at their centre.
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
        if number not in self._redrawn:
            with suppress(ValueError, LookupError, OSError, SyntaxError):
                return self._decode_tile(number)
        width, height = self._width * self.shrink, self._height * self.shrink
        left, top = number % self._columns * width, number // self._columns * height
        tile = Image.fromarray(self._fallback(left, top, left + width, top + height))
        return np.asarray(tile.reduce(self.shrink))

    def _decode_tile(self, number: int) -> np.ndarray:
        offset, length, shape = self._offsets[number], self._lengths[number], (self._height, self._width, 3)
        if not length:
            return np.full(shape, 255, np.uint8)
        start, run = self._run(number // RUN_TILES)
        data = run[offset - start :][:length] if run else os.pread(self._file, length, offset)
        if (tile := self._decode(bytes(data), self.shrink)).shape != shape:
            raise ValueError("a tile has the wrong size")
        return tile

    def _read_run(self, number: int) -> tuple[int, memoryview | None]:
        run_tiles = slice(number * RUN_TILES, (number + 1) * RUN_TILES)
        spans = [
            (offset, offset + length)
            for offset, length in zip(self._offsets[run_tiles], self._lengths[run_tiles], strict=True)
            if length
        ]
        start, end = min(spans)[0], max(spans)[1]
        is_compact = end - start <= LONGEST_RUN_BYTES
        return start, memoryview(os.pread(self._file, end - start, start)) if is_compact else None


def _split_jpeg(data: bytes, frame: bytes) -> tuple[bytes, bytes]:
    """A JPEG stream's segments, less those that name a colour space, and then its scan.

    `frame` is the depth, height, width and number of components that it must have.
    """
    kept, position = [], len(START_OF_IMAGE)
    while data[position + 1] not in (START_OF_SCAN, END_OF_IMAGE):
        kind, end = data[position + 1], position + 2 + int.from_bytes(data[position + 2 : position + 4])
        if data[position] != 0xFF or (kind in FRAMES and not data.startswith(frame, position + 4)):
            raise ValueError("a tile has an unusual header")
        if kind not in (JFIF, ADOBE):
            kept.append(data[position:end])
        position = end
    return b"".join(kept), data[position:]


def _decode_jpeg(header: bytes, width: int, height: int, data: bytes, shrink: int) -> np.ndarray:
    stream = b"".join([header, *_split_jpeg(data, struct.pack(">BHHB", 8, height, width, 3))])
    return simplejpeg.decode_jpeg(stream, min_width=width // shrink, min_height=height // shrink)


def _decode_jpeg_2000(mode: str, data: bytes, shrink: int) -> np.ndarray:
    with Image.open(io.BytesIO(data), formats=["JPEG2000"]) as image:
        image.reduce = shrink.bit_length() - 1  # type: ignore[assignment, method-assign]
        image.load()
        return np.asarray(Image.merge(mode, image.split()).convert("RGB"))


def _decoder(file: int, page: tifffile.TiffPage) -> tuple[Decoder, tuple[int, ...]] | None:
    """The page's decoder and the shrinks that it can make, if there is one."""
    kind, colours = tifffile.COMPRESSION, tifffile.PHOTOMETRIC
    if page.compression == kind.JPEG and page.photometric in (colours.RGB, colours.YCBCR):
        try:
            tables = _split_jpeg(page.jpegtables, b"")[0] if page.jpegtables else b""
        except (ValueError, LookupError):
            return None
        header = START_OF_IMAGE + ADOBE_SEGMENT + bytes([page.photometric == colours.YCBCR]) + tables
        return partial(_decode_jpeg, header, page.tilewidth, page.tilelength), SHRINKS
    if page.compression not in (kind.APERIO_JP2000_RGB, kind.APERIO_JP2000_YCBC):
        return None
    largest_tile = int(np.argmax(page.databytecounts))
    header = os.pread(file, 1024, page.dataoffsets[largest_tile])
    # In the SIZ segment, each component's subsampling; in COD, the number of halvings.
    subsampled, halvings_offset = (
        {*header[43:45], *header[46:48], *header[49:51]} != {1},
        header.find(b"\xff\x52") + 9,
    )
    if subsampled or not 9 <= halvings_offset < len(header):
        return None
    mode = "RGB" if page.compression == kind.APERIO_JP2000_RGB else "YCbCr"
    return partial(_decode_jpeg_2000, mode), SHRINKS[: header[halvings_offset] + 1]


def _redrawn(pages: list[tifffile.TiffPage]) -> list[set[int]]:
    """For each level of an Aperio file, the tiles that OpenSlide draws from the next finer level.

    They are the empty ones, and those above an empty one, which Aperio's software may have filled wrongly.
    """
    shapes = [
        (-(-page.imagelength // page.tilelength), -(-page.imagewidth // page.tilewidth)) for page in pages
    ]
    missing = [set(np.flatnonzero(np.equal(page.databytecounts, 0)).tolist()) for page in pages]
    for level, (finer, shape) in enumerate(pairwise(shapes)):
        down, across = (max(1, int(many / few + 0.5)) for many, few in zip(finer, shape, strict=True))
        missing[level + 1] |= {
            number // finer[1] // down * shape[1] + number % finer[1] // across for number in missing[level]
        }
    return [set(), *missing[1:]]


def direct_levels(path: Path, file: int, reader: Reader) -> dict[int, list[DirectLevel]]:
    """The directly readable versions of each OpenSlide level, by level number: one for each shrink.

    `file` is an open file descriptor of `path`.
    """
    is_aperio = reader.properties["openslide.vendor"] == "aperio"
    with tifffile.TiffFile(path) as tiff:
        by_size: dict[tuple[int, int], tifffile.TiffPage] = {}
        for number, page in enumerate(frame.aspage() for frame in tiff.pages):
            if page.is_tiled and (is_aperio or not number or page.is_reduced):
                by_size.setdefault((page.imagewidth, page.imagelength), page)
        if not by_size.keys() >= set(reader.sizes):
            return {}
        pages = [by_size[size] for size in reader.sizes]
        redrawn = _redrawn(pages) if is_aperio else [set()] * len(pages)
        return {
            number: [
                DirectLevel(file, page, decoding[0], shrink, partial(reader.region, number), redrawn[number])
                for shrink in decoding[1]
            ]
            for number, page in enumerate(pages)
            if page.planarconfig == tifffile.PLANARCONFIG.CONTIG
            and (page.samplesperpixel, page.bitspersample) == (3, 8)
            and page.tilewidth % 8 == page.tilelength % 8 == 0
            and (decoding := _decoder(file, page))
        }
