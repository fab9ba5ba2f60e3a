"""What an output folder remembers of each slide, so that a rerun skips it and its patient stays the same."""

import math
from collections import defaultdict
from pathlib import Path

import pandas as pd
from pydantic import ConfigDict, ValidationError

from histotailor.cohort import leaks
from histotailor.cohort.names import patient_key
from histotailor.commands.output.slide_list import Listed
from histotailor.inference.summaries import SlideSummary
from histotailor.problems import Problems, refusal, some_of
from histotailor.store import atomic_path, digest

UNFINISHED = "has not been mapped yet"


class Record(SlideSummary):
    """docs/formats.md describes it. Those of release 0.2 lack the fields that have defaults."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: int = 1
    made: str = ""  # a hash of all that its outputs depend on; empty until they are whole
    listing: str = ""  # the folder or table that last listed it
    is_from_table: bool = False
    mpp: float | None = None  # mpp and mask are as the slide's table gave them
    mask: bytes = b""


class Records(dict[str, Record]):
    """By the name of each slide's outputs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for file in sorted(folder.glob("*.json")):
            try:
                self[file.stem] = record = Record.model_validate_json(file.read_bytes())
            except ValidationError:
                raise refusal(file, "cannot be read", "Delete it, and map its slide again.") from None
            if record.format > 1:
                raise refusal(
                    file, f"has format {record.format}", "Upgrade histotailor, or give another --out."
                )

    def update_one(self, name: str, **changes: object) -> None:
        """Changes a record, or starts one, and saves it."""
        old = self.get(name)
        record = old.model_copy(update=changes) if old else Record.model_validate(changes)
        if record != old:
            self[name] = record
            with atomic_path(self._folder / f"{name}.json") as draft:
                draft.write_text(record.model_dump_json(), encoding="utf-8")

    def register(self, slides: list[Listed], sources: list[str], key: str, problems: Problems) -> list[str]:
        """Records these slides before any is mapped. Returns their output names, or "" for one left out."""
        self._drop_unlisted(slides, sources, problems)
        by_place, by_source = {record.slide: name for name, record in self.items()}, defaultdict(list)
        for name, record in self.items():
            by_source[record.source].append(name)
        taken, names = {name.casefold() for name in self}, []
        barcodes = leaks.barcodes(pd.Series([slide.path.name for slide in slides], dtype="str")).patient
        for slide, source, barcode in zip(slides, sources, barcodes, strict=True):
            stem = slide.path.stem.removesuffix(".ome")
            moved = (
                name
                for name in (by_source[source] if source else ())
                if name.startswith(stem) and not Path(self[name].slide).exists()
            )
            name = by_place.get(slide.place) or next(moved, "")
            # A slide that cannot be read is recorded only so that its patient gets no grade.
            if slide.is_excluded or not (name or source or slide.patient or barcode):
                names.append("")
                continue
            name = name or (stem if stem.casefold() not in taken else f"{stem}-{digest(slide.place)[:6]}")
            taken.add(name.casefold())
            names.append(name)
            self._record_slide(name, slide, source, key, default_patient=barcode or name)
        return names

    def _record_slide(self, name: str, slide: Listed, source: str, key: str, default_patient: str) -> None:
        """Records one slide. What a table said about it is kept until a table says otherwise."""
        old = self.get(name)
        new: dict[str, object] = {"slide": slide.place, "source": source, "key": key}
        if slide.is_row or not old:
            new["patient"], new["mask"] = slide.patient or default_patient, slide.mask
            new["mpp"] = None if math.isnan(slide.mpp) else slide.mpp
        if slide.is_row or not (old and old.is_from_table):
            new["is_from_table"], new["counts"] = slide.is_row, True
            new["listing"] = slide.listing or (old.listing if old else "")
        if not old or any(
            new[field] != getattr(old, field) for field in new.keys() & {"source", "key", "mpp", "mask"}
        ):
            new["made"], new["error"] = "", UNFINISHED
        self.update_one(name, **new)

    def _drop_unlisted(self, slides: list[Listed], sources: list[str], problems: Problems) -> None:
        """Stops counting the recorded slides that are now excluded or no longer listed.

        A slide is no longer listed if its folder or table is given again without it, or if a table lists its
        patient without it.
        """
        listed_places = {slide.place for slide in slides if not slide.is_excluded}
        excluded = {slide.place for slide in slides} - listed_places
        listings = {slide.listing for slide in slides} - {""}
        patients = {patient_key(slide.patient) for slide in slides if slide.patient}
        listed_sources, dropped = set(sources) - {""}, []
        for name, record in list(self.items()):
            is_overruled = record.listing in listings or patient_key(record.patient) in patients
            if record.slide in listed_places or not (record.slide in excluded or is_overruled):
                continue
            if not record.source:  # never opened, as with a misspelt path: free its name for the right one
                del self[name]
                (self._folder / f"{name}.json").unlink()
            elif record.counts:
                self.update_one(name, counts=False)
                dropped += [name] * (record.source not in listed_sources)
        if dropped:
            problems.note(some_of(dropped), "is excluded or no longer listed, so it counts for no patient")
