"""Runs one job over many slides: a bad one does not stop the rest, and a finished one is not done again."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from histotailor.cohort import leaks
from histotailor.cohort.files import fingerprint
from histotailor.cohort.listing import list_slides
from histotailor.models.card import CARD
from histotailor.problems import Problems
from histotailor.slides import formats
from histotailor.slides.readers import require_whole
from histotailor.slides.slide import Slide, pixel_size
from histotailor.slides.tissue import PNG
from histotailor.store import digest, whole
from histotailor.terminal import console

RECORDS = ".records"


class Listed(NamedTuple):
    path: Path
    patient: str = ""
    mpp: float = math.nan
    mask: bytes = b""


def model_digest(folder: Path) -> str:
    weights = [fingerprint(file, is_slide=True) for file in sorted(folder.glob("*.safetensors"))]
    return digest(folder / CARD, weights)


def listed(arguments: list[Path], problems: Problems) -> list[Listed]:
    """From slides, folders of slides, and slide tables."""
    found: list[Listed] = []
    for path in arguments:
        if path.suffix.lower() in (*formats.SLIDE_SUFFIXES, *formats.PLAIN):
            found.append(Listed(path))
            continue
        with problems.gathering():
            folder = path if path.is_dir() else path.parent
            for row in list_slides(path, problems).query("exclude == ''").itertuples():
                if row.mask and not row.mask.startswith(PNG):
                    problems.note(
                        row.path, "its mask is used in a study only", "Here a mask must be an image."
                    )
                found.append(
                    Listed(folder / row.location, row.patient, row.mpp, row.mask * row.mask.startswith(PNG))
                )
    return list({own.path.absolute(): own for own in found}.values())


def records(out: Path, kind: str) -> dict[str, dict[str, Any]]:
    """What is known of each output in the folder, by its name."""
    return {
        file.stem: json.loads(file.read_bytes()) for file in sorted((out / RECORDS / kind).glob("*.json"))
    }


def run(
    slides: list[Listed],
    out: Path,
    suffixes: list[str],
    key: str,
    mpp: float | None,
    job: Callable[[Slide, Listed, str], dict[str, Any]],
    problems: Problems,
) -> None:
    """`job` writes a slide's outputs under the name that it is given, and returns what to record."""
    kind = suffixes[0].lstrip(".")
    known, barcodes = (
        records(out, kind),
        leaks.barcodes(pd.Series([own.path.name for own in slides], dtype="str")),
    )
    for own, barcode in zip(slides, barcodes.patient, strict=True):
        before, source = len(problems), ""
        with problems.gathering():
            source = fingerprint(own.path, is_slide=True)
        name = _name(own.path, source, known)
        record = {
            "slide": str(own.path.resolve()),
            "source": source,
            "patient": own.patient or barcode or name,
            "key": key,
        }
        record["made"] = digest(key, source, own.mpp, mpp, own.mask)
        old = known.get(name, {})
        if (
            source
            and old.get("made") == record["made"]
            and all((out / f"{name}{end}").exists() for end in suffixes)
        ):
            record = old | record
            console.print(f"{own.path.name}: done before")
        elif source:
            (out / RECORDS / kind / f"{name}.json").unlink(missing_ok=True)
            with problems.gathering():
                require_whole(own.path)
                with Slide(own.path, 1) as unscaled:
                    size = pixel_size(
                        own.path, unscaled.stated_mpp, None if math.isnan(own.mpp) else own.mpp, mpp
                    )
                with Slide(own.path, size) as slide:
                    record |= job(slide, own, name)
                console.print(f"{own.path.name}: {out / name}{suffixes[0]}")
        if len(problems) > before:
            record |= {"made": "", "error": str(problems[-1].cause)}
        if source or own.patient:  # a patient with a missing slide must get no grade
            known[name] = record
            with whole(out / RECORDS / kind / f"{name}.json") as draft:
                draft.write_text(json.dumps(record))


def _name(path: Path, source: str, known: dict[str, dict[str, Any]]) -> str:
    """The slide's own, unless another slide has it."""
    stem, place = path.stem.removesuffix(".ome"), str(path.resolve())
    for name, record in known.items():
        moved = (
            source
            and record["source"] == source
            and name.startswith(stem)
            and not Path(record["slide"]).exists()
        )
        if record["slide"] == place or moved:
            return name
    return stem if stem.casefold() not in map(str.casefold, known) else f"{stem}-{digest(place)[:6]}"
