"""What a table's columns mean, under the headings that people give them.

A column that goes unnoticed could put one patient on both sides of a split, or use a slide that is out.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from histotailor.cohort.names import NO, YES, is_missing, name_key, split_named
from histotailor.problems import Problems

_IMAGE, _NUMBER = "(image|img|tile|patch)", "(id|no|nr|num|number|code|barcode)?"
# Other headings of each column, from the surest to the least sure.
SYNONYMS = {
    "path": (
        f"({_IMAGE}|slide|wsi)?(path|file(name|path)?)",
        f"{_IMAGE}(id|name)?",
        "(slide|wsi)(id|name)?",
        "name",
    ),
    "label": ("class(name|label)?|label(s|name)|classification|category", "diagnosis|dx|target|annotation"),
    "patient": (
        f"(patients?|pat|pt|participant|subject|subj|person|individual|donor|animal|mouse){_NUMBER}"
        "|pid|mrn|medicalrecord(no|number)|(nhs|hospital)(no|number)|bcrpatientbarcode",
        f"(case|accession)(submitter)?{_NUMBER}|patientname",
    ),
    "exclude": ("excluded|exclusion(reason)?|excludereason|omit|omitted|skip|drop|discard|ignore",),
    "include": ("included|inclusion|keep",),
}
# Headings that may or may not mean the column, so the user is asked.
LOOKALIKES = {
    "patient": ".*(pati?e?i?nt|subject|participant|mrn|accession).*|case.*",
    "exclude": "(is|to)?exclu.*",
    "include": "(is|to)?inclu(de|ded|sion)(in|for)?.*",
    "split": "(is|in|for)(test|train|holdout|heldout).*|(test|train)(ing|set)?|holdout|heldout",
}
SPLIT_TITLES = r"(data|sub)?set|partition|phase|usage|.*split.*|train\w*test\w*|test\w*train\w*"
# A column with one of these headings may identify the patient, but only if some of its values repeat.
SHARED_IDS = f"id|(study|sample|specimen|slide|wsi|block){_NUMBER}"


def _bare_title(title: str) -> str:
    return re.sub(r"\W", "", name_key(title))


def fit_of_header(cells: Sequence[str], required: Sequence[str]) -> int:
    """Scores a row as the header: 0 with no path column, and more for exact names than for synonyms."""
    titles = list(map(_bare_title, cells))
    fits = {
        name: 2 if name in titles else any(re.fullmatch("|".join(SYNONYMS[name]), title) for title in titles)
        for name in required
    }
    return sum(fits.values()) if fits["path"] else 0


def column_positions(
    path: Path, titles: list[str], values: list[list[str]], wanted: Sequence[str], problems: Problems
) -> dict[str, int]:
    """The position of each wanted column that the table has. `values` has each column's cells."""
    bare, positions = list(map(_bare_title, titles)), {}
    for name in wanted:
        if bare.count(name) > 1:
            problems.block(path, f"has two columns named '{name}'", "Remove or rename one.")
        if name in bare:
            positions[name] = bare.index(name)

    def unclaimed() -> list[int]:
        return [number for number in range(len(titles)) if number not in positions.values()]

    for name in (name for name in wanted if name not in positions):
        tiers = [
            [n for n in unclaimed() if re.fullmatch(pattern, bare[n])] for pattern in SYNONYMS.get(name, ())
        ]
        if name == "split":
            tiers = [[n for n in unclaimed() if _holds_splits(bare[n], values[n])]]
        if name == "include":
            tiers.append(
                [n for n in unclaimed() if bare[n] in ("use", "usable") and _holds_yes_or_no(values[n])]
            )
        if candidates := next(filter(None, tiers), None):
            positions[name], quoted = candidates[0], " and ".join(f"'{titles[n]}'" for n in candidates)
            if len(candidates) > 1:
                problems.block(path, f"has the columns {quoted}", f"Rename the right one '{name}'.")
            else:
                problems.note(path, f"its column {quoted} is read as '{name}'")

    for name in (name for name in wanted if name not in positions):
        for number in (n for n in unclaimed() if _is_lookalike(name, bare[n], values[n])):
            fix = f"Rename it '{name}' if that is what it holds, or else add that column."
            fix += " Its values are train and test." * (name == "split")
            problems.block(path, f"has a column '{titles[number]}' but none named '{name}'", fix)
            break
    return positions


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not is_missing(cell)]


def _holds_splits(title: str, cells: list[str]) -> bool:
    """Whether a column holds splits.

    Some values may be something else, so that a misspelt split is reported and does not hide the column.
    """
    named = [split for cell in cells if (split := split_named(cell))]
    if re.fullmatch(SPLIT_TITLES, title):
        return bool(named) or "train" in title
    # A column of "control" and "test" holds an experiment's groups, not splits.
    return 2 * len(named) > len(filled := _filled(cells)) and ("train" in named or len(named) == len(filled))


def _holds_yes_or_no(cells: list[str]) -> bool:
    return bool(filled := _filled(cells)) and all(cell.lower() in (*YES, *NO) for cell in filled)


def _is_lookalike(name: str, title: str, cells: list[str]) -> bool:
    if name == "patient" and re.fullmatch(SHARED_IDS, title):
        return len(set(filled := _filled(cells))) < len(filled)
    is_alike = bool(re.fullmatch(LOOKALIKES.get(name, "(?!)"), title))
    return is_alike and (name in ("patient", "exclude") or _holds_yes_or_no(cells))
