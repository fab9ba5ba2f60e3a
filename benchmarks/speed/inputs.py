"""Large slides, made by mirroring a square of tissue."""

import shutil
from functools import cache, partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from timing import command

from histotailor.phantom.cohort import specimen
from histotailor.phantom.settings import PhantomSettings
from histotailor.phantom.staining import transmitted
from histotailor.slides import Slide, grid
from histotailor.slides.glass import stained
from histotailor.slides.tissue import Tissue

TILE = 256
STEPS = (1, 4, 16, 32)
ENCODERS = {
    "jpeg": partial(imagecodecs.jpeg8_encode, level=70, colorspace="RGB", outcolorspace="RGB"),
    "aperio_jp2000_rgb": partial(imagecodecs.jpeg2k_encode, level=32, codecformat="j2k", reversible=False),
}


def tissue(data: Path | None, mpp: float, count: int) -> list[np.ndarray]:
    """The most stained squares of 512 µm of a real slide, or with no data, synthetic ones."""
    size = round(512 / mpp)
    if not data:
        drawn = [specimen(number, PhantomSettings(size_um=1024)) for number in range(count)]
        squares = [transmitted(own.concentrations, own.stains)[256:768, 256:768] for own in drawn]
        return [np.asarray(Image.fromarray(square).resize((size, size))) for square in squares]
    with Slide(data / "slides" / ("lung-3-40x.tif" if mpp < 0.4 else "lung-4-20x.tif")) as slide:
        found, side = Tissue.find(slide), slide.square_px(512)
        corners = grid.anchored(found.bounds(), side / 2)
        corners = corners[found.share(corners, side) > 0.9]
        shares = [stained(slide.read(x, y, 512, 64), found.glass).mean() for x, y in corners]
        return [slide.read(x, y, 512, size) for x, y in corners[np.argsort(shares)[-count:]]]


def write_slide(path: Path, square: np.ndarray, side: int, mpp: float, compression: str = "jpeg") -> None:
    """An Aperio pyramid, or for the suffix .scn a Leica one, which only OpenSlide reads."""
    description = f"Aperio Image Library\n{side}x{side}|AppMag = {round(10 / mpp)}|MPP = {mpp}"
    block = Image.fromarray(np.pad(square, [(0, len(square))] * 2 + [(0, 0)], "symmetric"))
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in STEPS:
            level = np.asarray(block.reduce(step))
            level = np.tile(level, (-(-TILE // len(level)),) * 2 + (1,))
            encode = cache(
                lambda y, x, level=level: ENCODERS[compression](level[y : y + TILE, x : x + TILE].copy())
            )
            starts = np.arange(0, side // step, TILE) % len(level)
            tiff.write(
                (encode(y, x) for y in starts for x in starts),
                shape=(side // step, side // step, 3),
                dtype="u1",
                tile=(TILE, TILE),
                photometric="rgb",
                compression=compression,
                compressionargs={"outcolorspace": "rgb"} if compression == "jpeg" else None,
                description=_leica(side, mpp) if path.suffix == ".scn" else description,
                resolution=(1e4 / mpp / step,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )


def _leica(side: int, mpp: float) -> str:
    nm = round(side * mpp * 1000)
    levels = "".join(
        f'<dimension sizeX="{side // step}" sizeY="{side // step}" r="{n}" ifd="{n}"/>'
        for n, step in enumerate(STEPS)
    )
    return f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="{nm + 1000}" sizeY="{nm + 1000}"><barcode>YQ==</barcode><image>
<creationDate>2020-01-01T00:00:00Z</creationDate><device model="a" version="1"/>
<pixels sizeX="{side}" sizeY="{side}">{levels}</pixels>
<view sizeX="{nm}" sizeY="{nm}" offsetX="0" offsetY="0"/>
<scanSettings><objectiveSettings><objective>{round(10 / mpp)}</objective></objectiveSettings>
<illuminationSettings>
<numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
</illuminationSettings></scanSettings></image></collection></scn>"""


def slides(
    folder: Path,
    data: Path | None,
    mpp: float,
    count: int,
    tiles: int,
    suffix: str = ".svs",
    compression: str = "jpeg",
    varied: bool = False,
) -> list[Path]:
    """Slides that are `tiles` tiles of 512 µm wide. In `varied` ones, neighbouring tiles differ."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    squares = tissue(data, mpp, count * (4 if varied else 1))
    if varied:
        fours = (squares[number::count] for number in range(count))
        squares = [np.vstack([np.hstack(four[:2]), np.hstack(four[2:])]) for four in fours]
    for number, square in enumerate(squares):
        write_slide(
            folder / f"slide{chr(97 + number)}{suffix}", square, round(tiles * 512 / mpp), mpp, compression
        )
    return sorted(folder.iterdir())


def study(folder: Path, preset: str, *overrides: str) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    command("histotailor", "init", folder, "--preset", preset, *overrides)
    return folder


def tiling_study(folder: Path, paths: list[Path]) -> Path:
    """Ready for `masks` and `tile`, with the paper's geometry."""
    (table := folder.with_suffix(".csv")).write_text("path\n" + "".join(f"{path}\n" for path in paths))
    method = "methods={grid: {task: {_target_: histotailor.pretext.grid.Grid}}}"
    study(folder, "lung", f"cohort.slides={table}", method, "ensemble.members=null")
    command("histotailor", "stage", "scan", folder=folder)
    return folder
