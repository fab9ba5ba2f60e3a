"""`histotailor clean`: clears the store of what the last run did not use."""

import re
import shutil

from histotailor import store
from histotailor.models.settings import COLOUR
from histotailor.study import paths
from histotailor.study.study import Study
from histotailor.terminal import console

ENTRY = r"\.?[0-9a-f]{32}(\.\w+)?"


def clean(study: Study) -> None:
    """Keeps what each stage last used, and all that is newer than the last finished run."""
    folder, kept, latest = study.resolve(study.local.store), set(), 0.0
    for record in folder.glob(f"{store.RECORDS}/[!.]*"):
        kind, _, key = record.name.partition("@")
        if kind in paths.PER_METHOD and key not in (*study.params.methods, COLOUR):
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
