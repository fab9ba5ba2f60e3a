"""What is in the user's folders, and which of it was used, so that no file is passed over in silence."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from histotailor.cohort.annotations.files import SUFFIXES as ANNOTATION_SUFFIXES
from histotailor.cohort.annotations.files import UNREADABLE
from histotailor.cohort.cells import WORKBOOKS
from histotailor.cohort.names import caseless, name_key
from histotailor.problems import Problems, refusal, some_of
from histotailor.slides import formats

MASK_WORDS = "masks?|labels?|anno|annotations?|gt|groundtruth|seg|segmentations?"
MASK_ENDING = re.compile(f"[ _.-]({MASK_WORDS})$", re.I)
# What operating systems and storage servers keep for themselves.
SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN", "@eaDir", "#recycle")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
# For each kind of file: its endings, and how to put one to use.
KINDS = {
    **{f"{ending} file": ((ending,), fix) for ending, fix in UNREADABLE.items()},
    "table": (TABLE_SUFFIXES, "To use a table, set cohort.slides or cohort.labels to its own path."),
    "annotation file": (
        ANNOTATION_SUFFIXES,
        "Annotations go in the folder cohort.labels, named after slides.",
    ),
    "image or mask": (
        (*formats.PLAIN, *formats.TIFF),
        "A slide's mask of classes needs cohort.mask_values. To use an image, list it in a table.",
    ),
    "slide": (formats.SLIDE_SUFFIXES, "Slides belong in cohort.slides."),
}


class Inventory:
    """Lists folders and tracks which files were used. `skipped` are outputs that may lie among inputs."""

    def __init__(self, skipped: Iterable[Path] = ()) -> None:
        self._skipped = {Path(os.path.realpath(path)) for path in skipped}
        self._files_by_folder: dict[Path, list[str]] = {}
        self.used: set[str] = set()  # absolute paths

    def find(self, folder: Path, suffixes: tuple[str, ...]) -> list[str]:
        """Relative paths at any depth, without hidden files such as the ._ twins that macOS leaves."""
        if folder not in self._files_by_folder:
            self._files_by_folder[folder] = sorted(self._walk(folder))
        return [path for path in self._files_by_folder[folder] if path.lower().endswith(suffixes)]

    def use(self, folder: Path, locations: Iterable[str | Path]) -> None:
        base = folder.resolve()
        self.used.update(os.path.normpath(base / location) for location in locations)

    def note_unused(self, key: str, folder: Path, problems: Problems, kinds: Iterable[str] = KINDS) -> None:
        base = folder.resolve()
        for kind in kinds:
            suffixes, fix = KINDS[kind]
            if unused := [path for path in self.find(folder, suffixes) if str(base / path) not in self.used]:
                what = f"the {kind}" if len(unused) == 1 else f"{len(unused):,} files of the kind '{kind}':"
                problems.note(key, f"nothing uses {what} {some_of(unused, 10)}", fix)
                self.use(folder, unused)  # each is named once

    def candidate_paths(self, folder: Path, names: list[str], suffixes: tuple[str, ...]) -> list[list[str]]:
        """The files that each name in a table may mean, since its suffix or its folder may be left off."""
        has_suffixes = [name.lower().endswith(suffixes) for name in names]
        # If some files are exactly where the table says, one that is not there is missing: do not search.
        has_folders = any(
            has_suffix and (folder / name).exists()
            for name, has_suffix in zip(names, has_suffixes, strict=True)
        )
        by_name = cache(lambda parent: self._by_name(folder / parent, suffixes))

        def candidates(name: str) -> list[str]:
            parent, _, file_name = name.rpartition("/")
            paths = by_name(parent).get(caseless(file_name), [])
            top_level = [path for path in paths if "/" not in path]
            return [str(PurePosixPath(parent, path)) for path in top_level or paths]

        return [
            [name] if has_suffix and (has_folders or "/" in name) else candidates(name) or [name] * has_suffix
            for name, has_suffix in zip(names, has_suffixes, strict=True)
        ]

    def _by_name(self, folder: Path, suffixes: tuple[str, ...]) -> dict[str, list[str]]:
        paths_by_name = defaultdict(list)
        for path in self.find(folder, suffixes) if folder.is_dir() else ():
            file = PurePosixPath(path)
            for form in {file.name, file.stem, file.stem.removesuffix(".ome")}:
                paths_by_name[caseless(form)].append(path)
        return paths_by_name

    def _walk(self, folder: Path) -> Iterator[str]:
        def refuse(error: OSError) -> None:
            fix = "Give yourself the right to read it, or move it out of the folder."
            raise refusal(error.filename, f"cannot be read ({error.strerror})", fix)

        base = folder.resolve()
        for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
            here = Path(parent)
            if any(here.samefile(above) for above in here.parents):  # a link back to a folder above
                folders.clear()
                continue
            within = here.relative_to(folder)
            skipped = {path.name for path in self._skipped if path.parent == base / within}
            names += [name for name in folders if name.lower().endswith(".zarr")]
            left_out = {*names, *skipped, *SYSTEM_FOLDERS}
            folders[:] = [name for name in folders if name not in left_out and not name.startswith(".")]
            for name in names:
                if name in skipped or name.startswith((".", "~$")):
                    continue
                if "." not in name and not (here / name).exists():
                    raise refusal(
                        here / name, "is a link to a folder that is not there", "Mount it, or remove it."
                    )
                yield (within / name).as_posix()


def without_masks(paths: list[str]) -> list[str]:
    """Leaves out each image that is another's mask: a_mask.png beside a.png, or masks/a.png beside a.png."""

    def masked_name(file: PurePosixPath) -> str | None:
        is_in_masks = any(re.fullmatch(MASK_WORDS, name_key(name)) for name in file.parent.parts)
        return MASK_ENDING.sub("", file.stem) if is_in_masks or MASK_ENDING.search(file.stem) else None

    masked = {path: masked_name(PurePosixPath(path)) for path in paths}
    stems = {PurePosixPath(path).stem for path in paths if masked[path] is None}
    return [path for path in paths if masked[path] not in stems]
