"""Telling what each of a user's files is."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from histotailor.cohort.leaks import SIGNATURE_PX, signature
from histotailor.problems import refusal
from histotailor.slides import formats
from histotailor.slides.image import TileImage
from histotailor.slides.readers import require_not_truncated
from histotailor.slides.slide import Slide

IMAGE_SUFFIXES = (*formats.PLAIN, *formats.TIFF)
# In a slide's description, this makes every score from it say that it is synthetic.
SYNTHETIC_MARK = "histotailor synthetic slide"

SAMPLES = 16
SAMPLE_BYTES = 1 << 16


class Facts(NamedTuple):
    """What a file says of itself."""

    source: str  # a fingerprint of its content
    width: int
    height: int
    signature: bytes  # a tiny picture of it
    origin_x: int = 0
    origin_y: int = 0
    end_x: int = 0
    end_y: int = 0
    scanner: str = ""
    stated_mpp: float = 0.0
    synthetic: bool = False


def file_fingerprint(path: Path, is_slide: bool) -> str:
    """A tile image is hashed whole. A slide is too large for that: its size and spaced samples serve."""
    try:
        if not is_slide:
            return xxhash.xxh3_128_hexdigest(path.read_bytes())
        hashed = xxhash.xxh3_128()
        for part in [] if path.is_dir() else formats.parts(path):
            size = part.stat().st_size
            hashed.update(size.to_bytes(8))
            with part.open("rb") as file:
                for offset in np.linspace(0, max(0, size - SAMPLE_BYTES), SAMPLES, dtype=np.int64):
                    hashed.update(os.pread(file.fileno(), SAMPLE_BYTES, offset))
        return hashed.hexdigest()
    except OSError as error:
        fix = "Mount its folder, correct its path, or exclude it."
        raise refusal(path, f"cannot be read ({error.strerror})", fix) from None


def inspect(path: Path, is_slide: bool, known: Mapping[str, Facts]) -> Facts:
    """`known` has the facts of files that were opened before, by their fingerprints."""
    if (source := file_fingerprint(path, is_slide)) in known:
        return known[source]
    if not is_slide:
        image = TileImage(path)
        return Facts(source, *image.size, signature(image.read(SIGNATURE_PX)))
    require_not_truncated(path)
    with Slide(path, mpp=1) as slide:  # the cohort settles the true pixel size
        extent = max(np.subtract(slide.end, slide.origin) / slide.square_px(1))
        picture = signature(slide.read(*slide.origin, extent, SIGNATURE_PX))
        about = slide.properties
        scanner = " ".join(
            [about["openslide.vendor"], about.get("aperio.ScanScope ID", ""), f"{slide.stated_mpp:.2f}"]
        )
        synthetic = about.get("openslide.comment") == SYNTHETIC_MARK
        bounds = (*slide.origin, *slide.end)
        return Facts(
            source, slide.width, slide.height, picture, *bounds, scanner, slide.stated_mpp, synthetic
        )


def verified(path: Path, is_slide: bool, source: str) -> Path:
    """The path, if the file is the one that was listed: work is stored under its fingerprint."""
    if not path.exists():
        fix = "Mount its folder, or run where it is. `make k8s-fetch ALL=1` brings a cluster's tiles home."
        raise refusal(path, "is needed to cut tiles, and is not on this machine", fix)
    if file_fingerprint(path, is_slide) != source:
        raise refusal(path, "has changed since it was listed", "Run `dvc repro` again.")
    return path
