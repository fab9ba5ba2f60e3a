"""Finding the slide that a label names."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd

from histotailor.cohort.names import caseless
from histotailor.problems import refusal


class SlideFinder:
    """Finds a slide by the end of its path, in any case, with or without its suffix."""

    def __init__(self, slides: pd.DataFrame) -> None:
        self._by_location = dict(zip(slides.location, slides.path, strict=True))
        self._by_path: dict[str, set[str]] = defaultdict(set)
        self._by_tail: dict[str, set[str]] = defaultdict(set)
        for path, location in zip(slides.path, slides.location, strict=True):
            stem = location.removesuffix(PurePosixPath(location).suffix)
            for form in {location, stem, stem.removesuffix(".ome")}:
                self._by_path[caseless(form)].add(path)
                for tail in _path_tails(form):
                    self._by_tail[tail].add(path)

    def ignore_common_folder(self, names: list[str]) -> None:
        """If all slides share a top folder that none of `names` starts with, matches them without it too.

        A reader's folder can then take the place of that folder in an annotation file's path.
        """
        top_folders = {form.partition("/")[0] for form in self._by_path}
        if len(top_folders) == 1 and not top_folders & {caseless(name).partition("/")[0] for name in names}:
            self._by_path |= {form.partition("/")[2]: paths for form, paths in self._by_path.items()}

    def is_named(self, path: str, file: str) -> bool:
        """Whether a slide is that file, or a conversion of it. Any file of a DICOM series may be named."""
        stems = [caseless(PurePosixPath(name).stem).removesuffix(".ome") for name in (path, file)]
        return stems[0] == stems[1] or path.lower().endswith(".dcm")

    def is_slide(self, name: str) -> bool:
        return caseless(name) in self._by_tail

    def could_be(self, name: str) -> bool:
        """Whether `find` would give a slide, or could not choose among several."""
        return bool(self._matches(name))

    def reader(self, name: str) -> str:
        """The reader's name: the top folder of `name`, unless that is part of the slide's own path."""
        return "" if caseless(name) in self._by_tail else name.rpartition("/")[0].partition("/")[0]

    def find(self, name: str, where: str | Path) -> str | None:
        matches = self._matches(name)
        if len(matches) > 1:
            cause = f"'{name}' could mean {' or '.join(sorted(matches)[:3])}"
            raise refusal(where, cause, "Name the slide by its whole path within cohort.slides.")
        return next(iter(matches), None)

    def _matches(self, name: str) -> set[str]:
        if name in self._by_location:
            return {self._by_location[name]}
        # One path must be the end of the other: case-2/he is not case-1/he.svs.
        longer = self._by_tail.get(caseless(name))
        return longer or next(
            (self._by_path[tail] for tail in _path_tails(name) if tail in self._by_path), set()
        )


def _path_tails(path: str) -> list[str]:
    """The tails of a path, longest first: a/b/c, then b/c, then c."""
    parts = caseless(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
