"""DVC writes two files in place, and will not run if a kill or a full disk has left one half written."""

import json
from pathlib import Path

from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from voluptuous import Invalid

from histotailor.problems import InputError
from histotailor.study.config import read_yaml
from histotailor.terminal import errors


def repair_dvc() -> None:
    lock, busy = Path("dvc.lock"), Path(".dvc/tmp/rwlock")
    try:
        json.loads(busy.read_bytes() if busy.exists() else "{}")
    except ValueError:
        busy.unlink()
        errors.print(f"Removed {busy}, which was half written.")
    try:
        if lock.exists() and (locked := read_yaml(lock)):
            COMPILED_LOCKFILE_SCHEMA(locked)
    except (InputError, Invalid):
        lock.unlink()
        errors.print(f"Removed {lock}, which was half written. DVC's run cache and the store rebuild it.")
