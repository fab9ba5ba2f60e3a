"""Runs one job over many slides: a bad one does not stop the rest, and a finished one is not done again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from histotailor.cohort.files import file_fingerprint
from histotailor.commands.output.folder import OutputFolder
from histotailor.commands.output.records import UNFINISHED, Record, Records
from histotailor.commands.output.slide_list import listed
from histotailor.problems import InputError, Problems
from histotailor.slides.readers import require_not_truncated
from histotailor.slides.slide import Slide, pixel_size
from histotailor.store import digest
from histotailor.terminal import console

# Given a slide, the user's tissue mask and a name, it writes the outputs and returns the fields to record.
Job = Callable[[Slide, bytes, str], dict[str, Any]]


def run(
    arguments: list[Path],
    out: OutputFolder,
    suffixes: list[str],
    key: str,
    mpp: float | None,
    job: Job,
    problems: Problems,
) -> dict[str, Record]:
    """The records of the slides that were given, and of the earlier ones that still count for a patient."""
    slides, records = listed(arguments, out, problems), Records(out.records / suffixes[0].lstrip("."))
    sources, faults = [""] * len(slides), [slide.fault for slide in slides]
    for number, slide in enumerate(slides):
        try:
            if not slide.is_excluded and (not slide.fault or slide.path.exists()):
                sources[number] = file_fingerprint(slide.path, is_slide=True)
        except InputError as error:
            problems.extend(error.problems)
            faults[number] = error.problems[0].cause
    names = records.register(slides, sources, key, problems)

    for slide, name, fault in zip(slides, names, faults, strict=True):
        if not name:
            continue
        record, files = records[name], [f"{name}{suffix}" for suffix in suffixes]
        made = digest(key, record.source, record.mpp, mpp, record.mask)
        if fault:
            records.update_one(name, made="", error=fault)
        elif record.made == made and all((out.path / file).exists() for file in files):
            console.print(f"{slide.path.name}: done before")
        else:
            records.update_one(name, made="", error=UNFINISHED)
            try:
                out.require_free(files)
                with _opened(slide.path, record.mpp, mpp) as opened:
                    records.update_one(name, **job(opened, record.mask, name), made=made, error="")
                console.print(f"{slide.path.name}: {out.path / files[0]}")
            except InputError as error:
                problems.extend(error.problems)
                records.update_one(name, error=error.problems[0].cause)
        for doubt in records[name].doubts if records[name].made else ():
            problems.note(
                slide.path,
                doubt,
                "Look at the overlay that `predict` draws, or give its mask in a slide table.",
            )

    _forget_replaced(records, given := set(names))
    return {name: record for name, record in sorted(records.items()) if record.counts or name in given}


def _opened(path: Path, row_mpp: float | None, default_mpp: float | None) -> Slide:
    require_not_truncated(path)
    with Slide(path, 1) as unscaled:
        return Slide(path, pixel_size(path, unscaled.stated_mpp, row_mpp, default_mpp))


def _forget_replaced(records: Records, given: set[str]) -> None:
    """The other slides of these patients may have been replaced since they were mapped."""
    patients = {records[name].patient for name in given if name}
    for name, record in list(records.items()):
        is_needed = name not in given and record.made and record.patient in patients
        if (
            is_needed
            and (file := Path(record.slide)).is_file()
            and file_fingerprint(file, True) != record.source
        ):
            records.update_one(name, made="", error="has changed since it was mapped")
