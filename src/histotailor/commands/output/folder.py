"""The folder that a command writes in. It may hold the user's own files, and none of those is replaced."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from histotailor import privacy
from histotailor.cohort.annotations import qupath
from histotailor.cohort.annotations.files import read_drawing
from histotailor.problems import InputError, refusal, some_of
from histotailor.store import atomic_path, digest

RECORDS = ".records"
# In RECORDS: an empty file for each output, named by the hash of the output's name and contents.
RECEIPTS = "written"


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.records = path, path / RECORDS
        self._receipts = self.records / RECEIPTS
        try:
            privacy.make_ignored_folder(path)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            cause = (
                "is a file, not a folder" if path.is_file() else f"cannot be written in ({error.strerror})"
            )
            raise refusal(path, cause, "Give another --out.") from None
        if not self._receipts.exists():
            self._start_receipts()

    def owns(self, name: str) -> bool:
        """Whether the file exists, and is unchanged since a command wrote it."""
        file = self.path / name
        return file.is_file() and not file.is_symlink() and (self._receipts / digest(name, file)).exists()

    def require_free(self, names: Iterable[str]) -> None:
        if taken := [name for name in names if os.path.lexists(self.path / name) and not self.owns(name)]:
            cause = "was not written by histotailor, or was changed since, so it is not overwritten"
            raise refusal(
                some_of(self.path / name for name in taken), cause, "Move it, or give another --out."
            )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a draft, which becomes the file of that name."""
        privacy.ignore(self.path, [name])
        with tempfile.TemporaryDirectory(dir=self.records) as drafts:
            yield (draft := Path(drafts, Path(name).name))
            self.require_free([name])
            (self._receipts / digest(name, draft)).touch()
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(self.path / name)

    def _start_receipts(self) -> None:
        """Writes the first receipts. Release 0.2 kept none, so its files are found by records and headers."""
        names = [
            f"{record.stem}.{ending}"
            for kind, endings in (("geojson", ("tiles.csv", "overlay.jpg", "gradcam.jpg")), ("h5", ("h5",)))
            for record in self.records.glob(f"{kind}/*.json")
            if json.loads(record.read_bytes())["source"]
            for ending in endings
        ]
        for record in self.records.glob("geojson/*.json"):
            with suppress(InputError):
                drawing = read_drawing(self.path / (name := f"{record.stem}.geojson"), {})
                names += [name] * all(qupath.is_prediction(drawn.label) for drawn in drawing.annotations)
        was_mapped_into = (self.records / "geojson").is_dir()  # or else such a table is the user's copy
        for table, prefix, suffix, companions in (
            ("slides.csv", b"slide,patient,", b",use", []),
            ("patients.csv", b"patient,slides,pattern,grade,note,", b",use", []),
            (
                "scores.csv",
                b"method,",
                b",f1_low,f1_high,synthetic,use",
                ["subgroups.csv", "predictions.parquet"],
            ),
        ):
            if (self.path / table).is_file() and (was_mapped_into or table == "scores.csv"):
                with (self.path / table).open("rb") as file:
                    header = file.readline(100_000).rstrip()
                names += [table, *companions] * (header.startswith(prefix) and header.endswith(suffix))
        names = [name for name in names if (self.path / name).is_file()]
        privacy.ignore(self.path, [RECORDS, *names])
        with atomic_path(self._receipts) as draft:
            draft.mkdir()
            for name in names:
                (draft / digest(name, self.path / name)).touch()
