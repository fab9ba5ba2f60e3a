"""Tables that people open in a spreadsheet."""

from pathlib import Path

import pandas as pd

FORMULA = r"('*[=+\-@\t\r])"
TEXT = [
    "method",
    "control",
    "headline",
    "protocol",
    "budget",
    "split",
    "class",
    "patient",
    "site",
    "column",
    "value",
    "note",
    "path",
    "slide",
    "pattern",
    "given_pattern",
]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _replaced(table, f"^{FORMULA}", r"'\1").to_csv(path, index=False)


def read_csv(path: Path) -> pd.DataFrame:
    """The table as it was before `write_csv`."""
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(TEXT, "str"),
        keep_default_na=False,
        na_values=[""],
    )
    return _replaced(table, f"^'{FORMULA}", r"\1")


def _replaced(table: pd.DataFrame, pattern: str, by: str) -> pd.DataFrame:
    return table.assign(
        **{name: table[name].str.replace(pattern, by, regex=True) for name in table.select_dtypes("str")}
    )
