"""Tile images in folders: which folder is the class, and which the split, the reader or the patient."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from histotailor.cohort.cases import is_id
from histotailor.cohort.names import name_key, split_named
from histotailor.problems import refusal, some_of

WRAPPER = r"(image|img|tile|patch|patche|data|dataset)s?"
MAGNIFICATION = r"\d+(\.\d+)?x|x\d+"
MOST_NUMBERED_CLASSES = 20  # more folders than this with numbers in their names are patients'
FEWEST_NUMBERED_PATIENTS = 8
NAME_CLASSES = "Name the classes in cohort.classes, or give a table with path, label and patient."


def without_splits(paths: list[str]) -> list[tuple[str, list[str]]]:
    """For each path, the folder that names its split (or empty text), and its other folders."""
    folder_lists = [path.split("/")[:-1] for path in paths]
    # Without a folder `train`, one named `test` that holds the images themselves is a class.
    has_train = any(split_named(name) == "train" for folders in folder_lists for name in folders)
    results = []
    for folders in folder_lists:
        split_depths = [n for n, name in enumerate(folders[: None if has_train else -1]) if split_named(name)]
        results.append(
            (
                folders[split_depths[-1]] if split_depths else "",
                [name for n, name in enumerate(folders) if n not in split_depths],
            )
        )
    return results


def class_folder_marks(
    listed: Path, paths: list[str], known_classes: Collection[str]
) -> list[dict[str, Any]]:
    class_keys, splits_and_folders = set(map(name_key, known_classes)), without_splits(paths)
    folder_lists = [_informative_folders(folders, class_keys) for _, folders in splits_and_folders]
    has_readers = _are_readers(listed, paths, folder_lists)
    depth = has_readers + _class_depth(
        listed, [folders[has_readers:] for folders in folder_lists if folders], class_keys
    )
    return [
        {
            "path": path,
            "location": path,
            "is_slide": False,
            "split": split,
            "reader": folders[0] if has_readers else "",
            "label": folders[depth].strip() if len(folders) > depth else "",
            "where": str(listed / path),
        }
        for path, (split, _), folders in zip(paths, splits_and_folders, folder_lists, strict=True)
    ]


def _informative_folders(folders: list[str], class_keys: set[str]) -> list[str]:
    """Drops folders such as `images` and `40x`. A magnification stays if it is all that could be a class."""

    def without(pattern: str, names: list[str]) -> list[str]:
        return [
            name
            for name in names
            if name_key(name) in class_keys or not re.fullmatch(pattern, name_key(name))
        ]

    return without(MAGNIFICATION, kept := without(WRAPPER, folders)) or kept


def _class_depth(listed: Path, folder_lists: list[list[str]], class_keys: set[str]) -> int:
    """0 for CLASS/PATIENT, and 1 for PATIENT/CLASS."""
    by_depth = Counter(
        depth
        for folders in folder_lists
        for depth, name in enumerate(folders)
        if name_key(name) in class_keys
    )
    if by_depth:
        return by_depth.most_common(1)[0][0]
    tops = sorted({folders[0] for folders in folder_lists})
    parents_of = defaultdict(set)  # the top folders in which each second-level name occurs
    for top, second, *_ in (folders for folders in folder_lists if len(folders) > 1):
        parents_of[name_key(second)].add(top)
    recurring = sorted(name for name, parents in parents_of.items() if len(parents) > 1)

    def mostly(names: Collection[str], predicate: Any) -> bool:
        return 2 * sum(bool(predicate(name)) for name in names) > len(names)

    is_numbered = re.compile(r"\d").search
    has_subfolders = mostly(folder_lists, lambda folders: len(folders) > 1)  # type: ignore[arg-type]
    fewest = (
        FEWEST_NUMBERED_PATIENTS
        if has_subfolders and len(parents_of) < len(tops)
        else MOST_NUMBERED_CLASSES + 1
    )
    if mostly(tops, is_id) or (len(tops) >= fewest and mostly(tops, is_numbered)):
        if has_subfolders and recurring:
            return 1
        raise refusal(listed, f"its folders {some_of(tops)} look like patients, not classes", NAME_CLASSES)
    are_patients = mostly(parents_of, is_id) or (
        len(parents_of) > len(tops) and mostly(parents_of, is_numbered)
    )
    if has_subfolders and mostly(parents_of, recurring.__contains__) and not are_patients:
        cause = f"its classes could be the folders {some_of(tops)}, or {some_of(recurring)} within them"
        raise refusal(listed, cause, NAME_CLASSES)
    return 0


def _are_readers(listed: Path, paths: list[str], folder_lists: list[list[str]]) -> bool:
    """Whether the top folders hold class folders of the same images."""
    if not all(len(folders) > 1 for folders in folder_lists):
        return False
    by_name: dict[str, dict[str, str]] = defaultdict(dict)
    for path, folders in zip(paths, folder_lists, strict=True):
        by_name[path.rpartition("/")[2]].setdefault(folders[0], path)
    pairs = [list(same.values())[:2] for same in by_name.values() if len(same) > 1][:20]
    return 2 * sum(filecmp.cmp(listed / a, listed / b, shallow=False) for a, b in pairs) > len(pairs)
