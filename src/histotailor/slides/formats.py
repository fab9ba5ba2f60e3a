"""Which files are slides, which files make up one slide, and what to do about the other formats."""

import re
import shlex
from functools import lru_cache
from pathlib import Path

TIFF = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
OPENSLIDE = (".svs", *TIFF, ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu", ".dcm", ".avs")
PLAIN = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
BIOFORMATS = "bioformats2raw {file} {stem}.zarr && raw2ometiff --rgb {stem}.zarr {stem}.ome.tif"
VIPS = "vips tiffsave {file} {stem}.pyramid.tif --tile --pyramid --bigtiff --compression jpeg --Q 90"
OTHERS = {
    ".czi": ("Zeiss CZI", BIOFORMATS),
    ".vsi": ("Olympus VSI", BIOFORMATS),
    ".lif": ("Leica LIF", BIOFORMATS),
    ".nd2": ("Nikon ND2", BIOFORMATS),
    ".qptiff": ("Akoya QPTIFF", BIOFORMATS),
    ".jp2": ("a bare JPEG 2000 image", VIPS),
    ".isyntax": ("Philips iSyntax", BIOFORMATS.replace("bioformats2raw", "isyntax2raw write_tiles")),
    ".zarr": ("OME-Zarr", "raw2ometiff --rgb {file} {stem}.ome.tif"),
    ".kfb": ("KFBIO KFB", ""),
    ".sdpc": ("Sqray SDPC", ""),
}
SLIDE_SUFFIXES = (*OPENSLIDE, *OTHERS)
LARGEST_PLAIN_PX = 250_000_000


class Unsupported(Exception):
    """A sound file of a kind that cannot be used. The arguments are the cause and the fix."""


def require_small(path: Path, width: int, height: int) -> None:
    """Refuses an image that is too large to decode in one piece."""
    if width * height > LARGEST_PLAIN_PX:
        cause = f"has {width} × {height} px, and the limit for an image with no tiles is {LARGEST_PLAIN_PX:,}"
        raise Unsupported(cause, conversion(path, VIPS))


def conversion(path: Path, command: str) -> str:
    if not command:
        return "Export it as SVS with the scanner's own software."
    return "Convert it: " + command.format(file=shlex.quote(str(path)), stem=shlex.quote(path.stem))


def series(path: Path) -> str:
    """The id of a DICOM file's series. A damaged file is its own series, and is reported when opened."""
    import pydicom

    try:
        return str(
            pydicom.dcmread(
                path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]
            ).SeriesInstanceUID
        )
    except (OSError, ValueError, EOFError, AttributeError, pydicom.errors.InvalidDicomError):
        return path.name


@lru_cache(64)
def _series_in(folder: Path, mtime_ns: int) -> dict[Path, str]:
    return {file: series(file) for file in sorted(folder.iterdir()) if file.suffix.lower() == ".dcm"}


def parts(path: Path) -> list[Path]:
    """All the files of a slide. The first stands for it."""
    match path.suffix.lower():
        case ".mrxs":
            return [path, *sorted(filter(Path.is_file, path.with_suffix("").glob("*")))]
        case ".vms" | ".vmu":
            names = re.findall(r"^(?:Image|Map)File.*?=(.+?)\s*$", path.read_text(errors="replace"), re.M)
            return [path, *(path.parent / name for name in names)]
        case ".dcm":
            series_of = _series_in(path.parent, path.parent.stat().st_mtime_ns)
            return [file for file, uid in series_of.items() if uid == series_of.get(path)] or [path]
    return [path]
