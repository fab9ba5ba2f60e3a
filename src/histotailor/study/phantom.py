"""Draws a study's built-in cohort. Once it is drawn it is the user's to edit, and their changes are kept."""

import json
import re
import tempfile
from pathlib import Path

from histotailor.phantom.settings import PhantomSettings
from histotailor.problems import refusal, some_of
from histotailor.store import atomic_path, digest
from histotailor.study.config import PHANTOM
from histotailor.terminal import console

# Any other text here makes every study draw its cohort again: change it when the drawing changes.
DRAWING = "e02ccbb6f63b3d31eca5103e73891328"
STAMP = ".drawn-"  # this file's name says what was drawn, and it holds each file's hash
DRAWN_NAMES = r"slides\.csv|(slides|ihc|annotations)/synthetic-\d+\.(tif|geojson)"


def is_drawn(folder: Path, settings: PhantomSettings) -> bool:
    return _stamp(folder, settings).exists()


def draw(folder: Path, settings: PhantomSettings, workers: int) -> None:
    """Draws the cohort. A file that the user changed after the last drawing is not replaced or removed."""
    from histotailor.phantom.cohort import write_cohort

    stamp = next(folder.glob(f"{STAMP}*"), None)
    if not stamp and folder.exists() and any(folder.iterdir()):
        raise refusal(
            PHANTOM, "holds files that are not the built-in cohort", "Move them, and set cohort.slides."
        )
    console.print(f"Drawing {settings.patients} synthetic slides.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".phantom-", dir=folder.parent) as temporary:
        write_cohort(draft := Path(temporary), settings, workers)
        old, new = _drawn_before(stamp) if stamp else {}, _hashes(draft)
        present = _hashes(folder)
        changed = [name for name in {*old, *new} if old.get(name) != new.get(name)]
        edited = {name for name in present if present[name] not in (old.get(name), new.get(name))}
        if conflicts := sorted(edited.intersection(changed, new)):
            cause = f"must be drawn again, which would replace your changes to {some_of(conflicts)}"
            raise refusal(PHANTOM, cause, "Move them to another folder, or put the phantom parameters back.")

        # If this is interrupted, the folder does not count as drawn, and the next run finishes the work.
        unfinished = folder / f"{STAMP}in-part"
        if stamp:
            stamp.replace(unfinished)
        _write_stamp(unfinished, old)
        for name in set(changed) - edited:
            if name in new:
                (folder / name).parent.mkdir(exist_ok=True)
                (draft / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
        _write_stamp(unfinished, new)
        unfinished.replace(_stamp(folder, settings))


def _stamp(folder: Path, settings: PhantomSettings) -> Path:
    return folder / f"{STAMP}{digest(settings, DRAWING)}"


def _write_stamp(stamp: Path, hashes: dict[str, str]) -> None:
    with atomic_path(stamp) as draft:
        draft.write_text(json.dumps(hashes))


def _hashes(folder: Path) -> dict[str, str]:
    """The hash of each file in the folder whose name is one that the drawing uses."""
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*")}
    return {name: digest(file) for name, file in files.items() if re.fullmatch(DRAWN_NAMES, name)}


def _drawn_before(stamp: Path) -> dict[str, str]:
    if text := stamp.read_text():
        return json.loads(text)
    # The stamp of release 0.2 is empty. It was written last, so any newer file is the user's.
    folder, drawn_at = stamp.parent, stamp.stat().st_mtime_ns
    return {
        name: file_hash
        for name, file_hash in _hashes(folder).items()
        if (folder / name).stat().st_mtime_ns <= drawn_at
    }
