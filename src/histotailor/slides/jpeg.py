"""The fast path for tiled JPEG: raw tiles by their offsets, decoded at reduced size by libjpeg-turbo."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile

# Aperio stores RGB in JPEG tiles without saying so. This Adobe segment says so.
RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
START_OF_IMAGE = b"\xff\xd8"


@dataclass(frozen=True)
class JpegLevel:
    columns: int
    tile_width: int
    tile_height: int
    offsets: tuple[int, ...]
    lengths: tuple[int, ...]
    header: bytes  # replaces each tile's start marker

    def read(self, file: int, left: int, top: int, right: int, bottom: int, shrink: int) -> np.ndarray:
        """A box, in pixels of this level shrunk 1, 2, 4 or 8 times, as uint8 [H, W, 3]."""
        width, height = self.tile_width // shrink, self.tile_height // shrink
        rows, columns = range(top // height, -(-bottom // height)), range(left // width, -(-right // width))
        canvas = np.full((len(rows), height, len(columns), width, 3), 255, np.uint8)
        for i, row in enumerate(rows):
            for j, column in enumerate(columns):
                tile = row * self.columns + column
                if self.lengths[tile]:
                    data = self.header + os.pread(file, self.lengths[tile], self.offsets[tile])[2:]
                    canvas[i, :, j] = simplejpeg.decode_jpeg(data, min_width=width, min_height=height)
        y, x = top % height, left % width
        return canvas.reshape(len(rows) * height, -1, 3)[y : y + bottom - top, x : x + right - left]


def jpeg_levels(path: Path) -> dict[tuple[int, int], JpegLevel]:
    """The pages that the fast path can read, by their width and height."""
    levels: dict[tuple[int, int], JpegLevel] = {}
    with tifffile.TiffFile(path) as tiff:
        for page in tiff.pages:
            if (
                isinstance(page, tifffile.TiffPage)
                and page.is_tiled
                and page.compression == tifffile.COMPRESSION.JPEG
                and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
                and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
                and (page.samplesperpixel, page.bitspersample) == (3, 8)
                and page.tilewidth % 8 == page.tilelength % 8 == 0
            ):
                marker = RGB_MARKER if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
                level = JpegLevel(
                    -(-page.imagewidth // page.tilewidth),
                    page.tilewidth,
                    page.tilelength,
                    page.dataoffsets,
                    page.databytecounts,
                    START_OF_IMAGE + marker + (page.jpegtables or b"")[2:-2],
                )
                levels.setdefault((page.imagewidth, page.imagelength), level)
    return levels
