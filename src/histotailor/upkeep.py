"""Looking after a study: pinning its pretraining, listing its slides, and clearing its store."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from voluptuous import Invalid

from histotailor import store
from histotailor.cohort.listing import list_slides
from histotailor.config import read_yaml
from histotailor.export import write_csv
from histotailor.models.settings import COLOUR
from histotailor.problems import InputError, Problems, refusal
from histotailor.stages import layout, scan
from histotailor.stages.sources import places
from histotailor.stages.study import Study
from histotailor.terminal import console

ENTRY = r"\.?[0-9a-f]{32}(\.\w+)?"


def pin(study: Study, release: bool) -> None:
    file, problems = study.resolve(layout.PINNED), Problems()
    if release:
        file.unlink(missing_ok=True)
        console.print("Every slide now takes part in pretraining.")
        return
    tiled = {
        source
        for name in layout.SETS
        if (table := layout.SOURCES / f"{name}.parquet").exists()
        for source in pd.read_parquet(table).source
    }
    if file.exists() or not tiled:
        cohort = replace(scan.examine(study, problems).cohort, pinned=None)
        Problems(problem for problem in problems if problem.where != layout.PINNED).stop_if_blocked()
        tiled = set(cohort.sources().source)
    with store.whole(file) as draft:
        draft.write_text("".join(f"{source}\n" for source in sorted(tiled)))
    console.print(
        f"Pinned {len(tiled)} files in {layout.PINNED}, which holds only hashes and belongs in git."
    )


def write_table(study: Study, out: Path) -> None:
    if not (folder := places(study).slides) or not folder.is_dir():
        raise refusal("cohort.slides", "is not a folder of slides")
    if out.exists():
        raise refusal(out, "exists already", "Name another file.")
    paths = [str(folder.resolve() / path) for path in list_slides(folder, Problems()).location]
    write_csv(pd.DataFrame({"path": paths}).assign(patient="", site="", mpp="", exclude=""), out)
    console.print(f"Fill in {out}, set cohort.slides to it, and keep it out of git.")


def repair_dvc() -> None:
    """DVC writes two files in place, and will not run if a kill or a full disk has left one half written."""
    lock, busy = Path("dvc.lock"), Path(".dvc/tmp/rwlock")
    try:
        json.loads(busy.read_bytes() if busy.exists() else "{}")
    except ValueError:
        busy.unlink()
        console.print(f"Removed {busy}, which was half written.")
    try:
        if lock.exists() and (locked := read_yaml(lock)):
            COMPILED_LOCKFILE_SCHEMA(locked)
    except (InputError, Invalid):
        lock.unlink()
        console.print(f"Removed {lock}, which was half written. DVC's run cache and the store rebuild it.")


def clean(study: Study) -> None:
    """Keeps what each stage last used, and all that is newer than the last finished run."""
    folder, kept, latest = study.resolve(study.local.store), set(), 0.0
    for record in folder.glob(f"{store.RECORDS}/[!.]*"):
        kind, _, key = record.name.partition("@")
        if kind in ("pretrain", "finetune") and key not in (*study.params.methods, COLOUR):
            record.unlink()
        else:
            kept |= set(record.read_text().split())
            latest = max(latest, record.stat().st_mtime * (kind in ("report", "summary")))
    stale = [
        entry
        for entry in folder.glob("*/*")
        if re.fullmatch(ENTRY, entry.name) and entry.stem not in kept and entry.stat().st_mtime < latest
    ]
    size = sum(
        file.stat().st_size for entry in stale for file in (entry, *entry.rglob("*")) if file.is_file()
    )
    for entry in stale:
        if entry.is_dir():
            # Renamed first, since half an entry would pass for a whole one.
            shutil.rmtree(entry.rename(entry.with_name(f".{entry.stem.lstrip('.')}.draft")))
        else:
            entry.unlink()
    console.print(
        f"Removed {len(stale)} entries ({size / 1e6:,.0f} MB). `dvc gc --workspace` frees DVC's links."
    )
