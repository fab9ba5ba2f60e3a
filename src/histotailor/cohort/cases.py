"""Infers a file's case from its path, for files whose patient no table gives.

A case comes from the file's own path, without class names, so neither a new file nor a new label changes it.
Where a name can be read two ways, the coarser reading is taken: joining two cases cannot leak.
"""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from histotailor.cohort.names import name_key, split_named

_GAP, _START, _END = r"[\s_.\-#]", r"(?<![^\W_])", r"(?![^\W_])"
_PATIENT = "patient|participant|subject|subj|case|donor|animal|mouse|mrn|pid|pat|pt"
# A number after one of these words counts parts of a case, and is never the case.
_PART = (
    "block|blk|level|lvl|section|sec|cut|core|he|hne|stain|tile|patch|crop|field|fov|frame|region|roi"
    "|idx|row|col|[xyz]"
)
# A number after one of these is only a serial number, unless more follows it.
_SERIAL = "im|img|image|slide|scan|wsi|sample|file|dsc|photo|pic|picture|snap|capture|train|test|val"
# Folders that gather many cases.
_COLLECTION = (
    f"{_SERIAL}|{_PART}|batch|box|rack|run|set|subset|fold|part|group|cohort|data|dataset|export|exp|experiment"
    "|site|centre|center|hospital|lab|scanner|disk|week|month|year|round|version|v|new|old|raw|label|reader"
)
_DATE = r"(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d([ _T-]+\d\d[-_.:]?\d\d[-_.:]?\d\d)?"
NOISE = re.compile(rf"{_START}({_DATE}|\d+(\.\d+)?(x|px|um|µm)|\d+x\d+|h[&n]?e){_END}", re.I)
TOKEN_WITH_DIGIT = re.compile(r"[^\W_]*\d[^\W_]*")
# S21-1234, 2021-0042, C3L-00081 and S21_1234_A1, but not S07_1024_2048, which ends in a position.
ACCESSION = re.compile(
    r"([a-z]{0,4}\d\d|[a-z]{0,4}(19|20)\d\d|[a-z]\d[a-z])(-\d{3,}|(?<=[a-z]\d\d)[ _]\d{4,}(?![ _]?\d))", re.I
)
NAMED_PATIENT = re.compile(rf"{_START}({_PATIENT})({_GAP}*(id|no))?{_GAP}*[a-z]{{0,3}}\d+", re.I)


class Case(NamedTuple):
    name: str = ""  # empty if none can be told
    is_evident: bool = False  # if False, `name` is the file's whole name, which may be only a serial number
    is_certain: bool = False  # an accession number, or a number after a word such as "patient"
    is_serial: bool = False  # a bare number, or one after a word such as "image"


def cases_of(
    locations: Sequence[str], classes: Collection[str], other_folders: Collection[str]
) -> list[Case]:
    """The case of each location.

    `other_folders` are folder names that are not cases, such as the names of sites and readers.
    """
    class_keys, other_keys = set(map(name_key, classes)), set(map(name_key, other_folders))
    words = sorted((re.findall(r"[^\W_]+", name) for name in classes if not name.isdigit()), key=len)
    alternatives = "|".join(f"{_GAP}*".join(map(re.escape, name)) for name in reversed(words) if name)
    class_name = re.compile(rf"{_START}({alternatives or '(?!)'}){_END}{_GAP}*", re.I)

    paths = list(map(PurePosixPath, locations))
    folders = [
        [name for name in path.parent.parts if name_key(name) not in class_keys and not split_named(name)]
        for path in paths
    ]
    common = len(os.path.commonprefix(folders))  # noqa: RUF071 (lists of names, not text)
    cases = [
        _case_of_path(
            [class_name.sub("", name) for name in names[common:] if name_key(name) not in other_keys],
            class_name.sub("", path.stem.removesuffix(".ome")),
            is_in_class_folder=not class_keys.isdisjoint(map(name_key, path.parent.parts)),
        )
        for path, names in zip(paths, folders, strict=True)
    ]
    # In lung_tile_1 and lung_tile_2, a word that all files have is the study's name.
    digitless = {name_key(case.name) for case in cases if case.name and not re.search(r"\d", case.name)}
    return [Case() if len(digitless) == 1 and name_key(case.name) in digitless else case for case in cases]


def _case_of_path(folders: list[str], stem: str, is_in_class_folder: bool) -> Case:
    folders = [name for name in folders if not _is_collection(name)]
    folder_cases, name_case = list(map(_case_in_name, folders)), _case_in_name(stem)
    certain = [case for case in (*folder_cases, name_case) if case.is_certain]
    if certain:
        return certain[0]
    for folder, case in zip(folders, folder_cases, strict=True):
        if re.search(r"\d", folder):
            return Case(case.name or folder, True)
    # A folder such as Smith may be a site or a diagnosis, so it counts only if the name has nothing better.
    is_a_part = re.fullmatch(rf"(({_PART}|h&e){_GAP}*[a-z]?\d*|[a-h]\d\d?)([\W_].*)?", stem, re.I)
    if folders and (is_a_part or (is_in_class_folder and (name_case.is_serial or not name_case.is_evident))):
        return Case(folders[0] if is_in_class_folder else folders[-1], True)
    return name_case


def _is_collection(folder: str) -> bool:
    name, month = NOISE.sub("", folder).strip(" _.-"), r"(19|20)\d\d(-?(0[1-9]|1[0-2]))?"
    return bool(re.fullmatch(rf"|{month}|({_COLLECTION})(e?s)?({_GAP}+[a-z]|{_GAP}*v?\d+)?", name, re.I))


def _case_in_name(name: str) -> Case:
    """The start of a name up to its first number, which is where labs put the case."""
    name = NOISE.sub("", name).strip(" _.-")
    if not (token := TOKEN_WITH_DIGIT.search(name)):
        return Case()
    words_before = re.findall(r"[^\W_]+", name[: token.start()])
    prefix = re.split(r"\d", token[0])[0]
    word = (prefix or (words_before[-1] if words_before else "")).lower()
    is_patient, is_part = re.fullmatch(f"{_PATIENT}|p|id", word), re.fullmatch(_PART, word)
    is_serial = not word or bool(re.fullmatch(_SERIAL, word))

    # P07-001 is a patient's first tile, but P21-1234_A1 is a block of an accession.
    accession = None if is_part or (word and is_serial) else ACCESSION.match(name, token.start())
    if accession and (not is_patient or re.match(rf"{_GAP}[a-h]\d?{_END}", name[accession.end() :], re.I)):
        return Case(name[: accession.end()], True, True)
    if is_patient and (number := re.match(r"\D*\d+(?=[a-z]?$)|.*", token[0], re.I)):
        return Case(name[: token.start() + number.end()], True, True)
    if patient_match := NAMED_PATIENT.search(name):
        return Case(patient_match[0], True, True)
    if is_part:
        words = [earlier for earlier in words_before if not re.fullmatch(_COLLECTION, earlier.lower())]
        return Case(" ".join(words), bool(words))

    has_block_letter = re.fullmatch(r"[a-z]{0,4}\d{1,6}[a-h]", token[0], re.I)  # as in 12a and 12b
    end = token.end() - bool(has_block_letter)
    has_more = bool(re.search(r"[^\W_]", name[end:]))
    return Case(name[:end], has_more, False, is_serial) if has_more or not is_serial else Case()


def is_id(folder: str) -> bool:
    """Whether a folder's name is surely that of a patient or a case."""
    return _case_in_name(folder).is_certain
