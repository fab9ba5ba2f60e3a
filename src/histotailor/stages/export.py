"""Tables that people open in a spreadsheet."""

from pathlib import Path

import pandas as pd

FORMULA = r"^([=+\-@\t\r])"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = {name: table[name].str.replace(FORMULA, r"'\1", regex=True) for name in table.select_dtypes("str")}
    table.assign(**text).to_csv(path, index=False)
