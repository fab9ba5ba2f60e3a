"""Names as people type them."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import pandas as pd


def caseless(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def plain(name: str) -> str:
    """A class or column name, without its case, spaces and hyphens."""
    return re.sub(r"[\s_\-\u2010-\u2015]+", "", caseless(name))


def respell(names: pd.Series, key: Callable[[str], str], preferred: Iterable[str] = ()) -> pd.Series:
    """Gives names with one key one spelling: the preferred one, or else the commonest."""
    counts = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings: dict[str, str] = {}
    for name in (*preferred, *counts.index):
        spellings.setdefault(key(name), name)
    return names.map({name: spellings[key(name)] for name in counts.index}).astype("str")
