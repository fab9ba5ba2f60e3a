"""The shard: one Arrow IPC file, a row per image, that opens by memory map. See docs/formats.md."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import simplejpeg
import xxhash

from histotailor.problems import refusal
from histotailor.tiles.view import View

VERSION = 1
VERSION_KEY = b"histotailor.shard"
JPEG = b"\xff\xd8"  # how one starts
ROWS_AT_ONCE = 512
REGION_VIEW = -1  # the `cell` of a region's low-magnification view
STAIN_COLUMNS = ["h_red", "e_red", "h_green", "e_green", "h_blue", "e_blue"]  # a [3, 2] matrix, row by row

_POSITION = [("source", pa.string()), ("x", pa.int64()), ("y", pa.int64()), ("view", pa.string())]
_IMAGE = [("digest", pa.string()), ("image", pa.large_binary())]
UNLABELLED = pa.schema(
    [*_POSITION, ("cell", pa.int16()), ("stained", pa.float32()), ("label_scale", pa.bool_()), *_IMAGE]
)
_APPEARANCE = [(name, pa.float32()) for name in ("green", "blue", "ink", "sharpness")]
LABELLED = pa.schema([*_POSITION, ("path", pa.string()), ("label", pa.string()), *_APPEARANCE, *_IMAGE])

Row = dict[str, Any]


def encode(image: np.ndarray, lossless: bool) -> bytes:
    image = np.ascontiguousarray(image)
    if lossless:
        return bytes(imagecodecs.png_encode(image, level=1))
    # Chroma subsampling or a lower quality would drown eosin in error.
    return simplejpeg.encode_jpeg(image, quality=95, colorsubsampling="444")


def image_columns(image: np.ndarray, lossless: bool, stain: str = "he") -> Row:
    """The columns that hold an image."""
    return {"view": str(View(stain, len(image))), "image": encode(image, lossless)}


def decode(data: bytes) -> np.ndarray:
    return simplejpeg.decode_jpeg(data) if data.startswith(JPEG) else imagecodecs.png_decode(data)


def write_tiles(path: Path, rows: Iterable[Row], schema: pa.Schema) -> None:
    """Takes the rows a few at a time, so that a large slide's are never all in memory."""
    hashed = ({**row, "digest": xxhash.xxh3_64_hexdigest(row["image"])} for row in rows)
    chunks = iter(lambda: list(islice(hashed, ROWS_AT_ONCE)), [])
    _write(path, schema, (pa.Table.from_pylist(chunk, schema) for chunk in chunks))


def write_stains(path: Path, stains: np.ndarray) -> None:
    """Writes vectors [N, 3, 2], one for each row of the tile shard of the same name."""
    table = pa.table(dict(zip(STAIN_COLUMNS, stains.reshape(-1, 6).T, strict=True)))
    _write(path, table.schema, [table])


def _write(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with pa.ipc.new_file(path, schema.with_metadata({VERSION_KEY: str(VERSION)})) as writer:
        for table in tables:
            writer.write_table(table)


def read(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
    version = (table.schema.metadata or {}).get(VERSION_KEY, b"none").decode()
    if version != str(VERSION):
        cause = f"has shard format {version}, and this release reads format {VERSION}"
        raise refusal(path, cause, "Upgrade histotailor.")
    return table


def place_numbers(table: pa.Table) -> np.ndarray:
    """The number of the region, zoom or patch that each row is of. Only this knows a shard's order."""
    if not len(table):
        return np.zeros(0, int)
    cells = table["cell"].to_numpy() if "cell" in table.column_names else np.zeros(len(table))
    has_first_view = pc.equal(table["view"], table["view"][0]).to_numpy()
    return np.cumsum((cells == cells[0]) & has_first_view) - 1
