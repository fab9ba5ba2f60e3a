"""Finished work, kept by what it was made from, so that it is never done twice.

DVC deletes a stage's outputs before running it. Shards and fits are therefore built here and linked
into the outputs.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash
from pandas.util import hash_pandas_object
from pydantic import BaseModel

LONG_TABLE = 50_000
# The entries that this process has asked for. `histotailor clean` keeps those of each stage's last run.
USED: set[str] = set()
RECORDS = "used"


def digest(*parts: object) -> str:
    """A hash of plain values, settings, tables, arrays and the contents of files."""

    def plain(value: object) -> object:
        match value:
            case BaseModel():
                return value.model_dump(mode="json")
            case pd.DataFrame():
                if len(value) < LONG_TABLE:
                    return value.to_dict("list")
                pieces = (value[start : start + LONG_TABLE] for start in range(0, len(value), LONG_TABLE))
                return [
                    list(value),
                    *(plain(hash_pandas_object(piece, False).to_numpy().tobytes()) for piece in pieces),
                ]
            case np.ndarray() | np.generic():
                return value.tolist()
            case Path():
                with value.open("rb") as file:
                    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
            case bytes():
                return xxhash.xxh3_128_hexdigest(value)
        raise TypeError(f"cannot hash {type(value)}")

    return xxhash.xxh3_128_hexdigest(json.dumps(parts, default=plain, sort_keys=True).encode())


def seeded_rng(*parts: object) -> np.random.Generator:
    """A generator that depends on the parts alone."""
    return np.random.default_rng(int(digest(*parts), 16))


def stable_fraction(*parts: object) -> float:
    """A number in [0, 1) that depends on the parts alone."""
    return int(digest(*parts)[:12], 16) / 16**12


@contextmanager
def draft_path(folder: Path) -> Iterator[Path]:
    """Yields a new path in the folder, and removes what is there at the end."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{uuid.uuid4().hex}.draft"
    try:
        yield draft
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a draft path that becomes `path` if the block succeeds."""
    with draft_path(path.parent) as draft:
        yield draft
        # Another process may have finished the same folder meanwhile.
        if not path.is_dir():
            draft.replace(path)


def link(source: Path, target: Path) -> None:
    """Puts a file or a folder's files at `target`, sharing their disk space where the file system can."""
    if source.is_dir():
        for child in source.iterdir():
            link(child, target / child.name)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with atomic_path(target) as draft:
            shutil.copyfile(source, draft)


def record_use(folder: Path, stage: str) -> None:
    with atomic_path(folder / RECORDS / stage) as draft:
        draft.write_text("\n".join(sorted(USED)))


@dataclass(frozen=True)
class Store:
    folder: Path
    code: str  # the fingerprint of the code that builds the entries
    scratch: Path | None = None  # if set, `folder` is only read, and new entries are built here

    def entry(self, key: object) -> Path:
        USED.add(name := digest(self.code, key))
        return (self.scratch if self.scratch and not (self.folder / name).exists() else self.folder) / name

    def checkpoint(self, key: object) -> Path:
        """Where an entry's unfinished state may be kept."""
        return self.entry(key).with_suffix(".checkpoint")

    def resumable(self, key: object, build: Callable[[Path], object]) -> Path:
        """The entry's folder. If it is missing, `build` fills it: whole or not at all."""
        entry = self.entry(key)
        if not entry.is_dir():
            with atomic_path(entry) as draft:
                draft.mkdir()
                build(draft)
            self.checkpoint(key).unlink(missing_ok=True)
        return entry
