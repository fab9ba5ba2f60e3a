"""A slide's tissue mask, overview and grid, which are found once and kept in a file. See docs/formats.md."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import simplejpeg
from safetensors.numpy import load_file, save_file

from histotailor.fingerprint import fingerprint
from histotailor.problems import refusal
from histotailor.slides import grid
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.store import Store

VERSION = 1
MASK_FILE = "mask.safetensors"
MIN_TISSUE = 0.05  # of a tile of the grid
GRID_COLUMNS = ["x", "y", "column", "row", "tissue"]
SCANNER_FILL = 12  # darker than this is no ink


@dataclass(frozen=True)
class MaskAndGrid:
    tissue: Tissue
    grid: pd.DataFrame  # as `tissue_grid` gives it. Labelled tiles lie on this grid
    ink_mm2: float
    warnings: list[str]  # why the mask may be wrong

    @classmethod
    def find(cls, slide: Slide, given: bytes, size_um: float) -> Self:
        """`given` is the user's own mask, if there is one."""
        tissue = Tissue.find(slide, given)
        ink_px = np.count_nonzero(tissue.overview[tissue.ink].max(1, initial=0) > SCANNER_FILL)
        ink_mm2 = float(ink_px * np.prod(tissue.scale / slide.square_px(1000)))
        return cls(tissue, tissue_grid(slide, tissue, size_um), ink_mm2, tissue.warnings())

    def save(self, path: Path) -> None:
        tissue = self.tissue
        contents = {
            "overview": simplejpeg.encode_jpeg(tissue.overview, quality=90, colorsubsampling="420"),
            "tissue": zlib.compress(np.packbits(tissue.mask).tobytes(), 1),
            "ink": zlib.compress(np.packbits(tissue.ink).tobytes(), 1),
            "warnings": "\n".join(self.warnings).encode(),
        }
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in contents.items()}
        arrays |= {"format": np.array([VERSION]), "ink_mm2": np.array([self.ink_mm2])}
        arrays |= {"glass": tissue.glass, "scale": tissue.scale}
        save_file(arrays | {f"grid.{name}": np.array(self.grid[name]) for name in GRID_COLUMNS}, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        if (version := arrays["format"].item()) != VERSION:
            cause = f"is a mask of format {version}, and this release reads format {VERSION}"
            raise refusal(path, cause, "Upgrade histotailor.")
        overview = simplejpeg.decode_jpeg(arrays["overview"].tobytes())

        def unpacked(name: str) -> np.ndarray:
            bits = np.frombuffer(zlib.decompress(arrays[name].tobytes()), np.uint8)
            return np.unpackbits(bits, count=overview[..., 0].size).reshape(overview.shape[:2]).view(bool)

        return cls(
            Tissue(overview, unpacked("tissue"), unpacked("ink"), arrays["glass"], arrays["scale"]),
            pd.DataFrame({name: arrays[f"grid.{name}"] for name in GRID_COLUMNS}),
            arrays["ink_mm2"].item(),
            arrays["warnings"].tobytes().decode().splitlines(),
        )


def tissue_grid(slide: Slide, tissue: Tissue, size_um: float, steps: int = 1) -> pd.DataFrame:
    """The cells that hold tissue, `steps` to a tile's width.

    Each has its `column`, `row` and share of `tissue`, and the `x` and `y` of the tile that is centred on it.
    """
    tile_px = slide.square_px(size_um)
    cell_px = tile_px / steps
    corners = grid.anchored(tissue.bounds(), cell_px)
    shares = tissue.share(corners, cell_px)
    corners, shares = corners[shares >= MIN_TISSUE], shares[shares >= MIN_TISSUE]
    column, row = np.round(corners / cell_px).astype(int).T
    x, y = np.round(corners - (tile_px - cell_px) / 2).astype(int).T
    return pd.DataFrame(dict(zip(GRID_COLUMNS, (x, y, column, row, shares), strict=True)))


@dataclass(frozen=True)
class MaskStore:
    """Finds each slide's mask once."""

    folder: Path
    size_um: float  # of the grid's tiles
    scratch: Path | None = None  # as for a Store
    outputs: Path | None = None  # a study's data/masks, which has them too

    def name(self, source: str, mpp: float, given: bytes) -> str:
        """Of the slide's file among the outputs."""
        return f"{self._store.entry(self._key(source, mpp, given)).name}.safetensors"

    def find_file(self, source: str, mpp: float, given: bytes) -> Path | None:
        """The slide's file, if its mask has been found."""
        files = [self.outputs / self.name(source, mpp, given)] if self.outputs else []
        files.append(self._store.entry(self._key(source, mpp, given)) / MASK_FILE)
        return next(filter(Path.exists, files), None)

    def file(self, slide: Slide, source: str, given: bytes) -> Path:
        def build(folder: Path) -> None:
            MaskAndGrid.find(slide, given, self.size_um).save(folder / MASK_FILE)

        found = self.find_file(source, slide.mpp, given)
        return found or self._store.resumable(self._key(source, slide.mpp, given), build) / MASK_FILE

    def mask(self, slide: Slide, source: str, given: bytes) -> MaskAndGrid:
        return MaskAndGrid.load(self.file(slide, source, given))

    @cached_property
    def _store(self) -> Store:
        return Store(self.folder, fingerprint(__name__), self.scratch)

    def _key(self, source: str, mpp: float, given: bytes) -> object:
        return source, float(mpp), given, float(self.size_um)
