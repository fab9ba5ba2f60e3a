"""The release that a study runs on, as `init` and `upgrade` record it. See docs/formats.md."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from histotailor.problems import refusal
from histotailor.store import atomic_path

LOCK = "histotailor.lock"


class Release(BaseModel):
    format: Literal[1] = 1
    version: str
    package: str  # the fingerprint of all its code
    files: dict[str, str]  # the hash of each template, which tells whether the user has edited their copy
    kept: dict[str, str] = {}  # fingerprints of code, each with the earlier one that it passes for

    @classmethod
    def load(cls, study: Path = Path()) -> Self | None:
        """None in a study that `init` did not make."""
        if not (file := study / LOCK).exists():
            return None
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError:
            fix = f"Restore it with `git checkout {LOCK}`, or install the release that wrote it."
            raise refusal(LOCK, "cannot be read by this release", fix) from None

    def save(self, study: Path = Path()) -> None:
        with atomic_path(study / LOCK) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
