"""Names as people type them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

import pandas as pd

YES, NO = ("yes", "y", "true", "t", "1", "1.0", "x", "✓"), ("no", "n", "false", "f", "0", "0.0")
# As R, pandas, Excel and databases write an empty cell.
MISSING = ("", "na", "n/a", "#n/a", "nan", "<na>", "null")
SPLITS = {
    "train": "train(ing)?",
    "validation": "val|valid|validation|validate",
    "test": "test(ing)?[a-d]?|holdout|heldout",
}


def caseless(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def name_key(name: str) -> str:
    """A class or column name, without its case, spaces and hyphens."""
    return re.sub(r"[\s_\-\u2010-\u2015]+", "", caseless(name))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def patient_key(name: str) -> str:
    """One key for P01, p 01 and P-01. A gap between two digits stays, since P1-11 is not P11-1."""
    spaced = re.sub(r"[\s_.#/\-\u2010-\u2015]+", " ", caseless(name))
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


@lru_cache(4096)
def split_named(word: str) -> str:
    """The split that a cell or a folder's name stands for, or empty text."""
    matches = (
        name
        for name, pattern in SPLITS.items()
        if re.fullmatch(rf"({pattern})(set|data)?\d?", name_key(word))
    )
    return next(matches, "")


def respell(names: pd.Series, key: Callable[[str], str], preferred: Iterable[str] = ()) -> pd.Series:
    """Spells all names that share a key alike: in the preferred way, or else in the commonest."""
    counts = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings: dict[str, str] = {}
    for name in (*preferred, *counts.index):
        spellings.setdefault(key(name), name)
    return names.map({name: spellings[key(name)] for name in counts.index}).astype("str")
