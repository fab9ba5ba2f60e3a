"""Tables of slides and labels, as people save them."""

import csv
import io
import json
import math
import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from histotailor.cohort.names import plain
from histotailor.problems import Problems, refusal

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",;\t|"
LINES_ABOVE_HEADER = 50
PATHS = ("path", "ihc")
NUMBERS = ("x", "y", "mpp")
MISSING = ("", "na", "n/a", "nan", "#n/a")  # in a column of numbers; an id may well be NA
SAVE_AS = "Save the table as CSV UTF-8."


def read_table(path: Path, required: tuple[str, ...], optional: tuple[str, ...]) -> pd.DataFrame:
    """The named columns, `where` each row is, and its other cells as JSON in `extra`.

    Cells stay text but for NUMBERS, and an absent one is empty.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        separator, above = _find_header(path, text, required)
        reader = _rows(text, separator)
        header, *rows = [
            (reader.line_num, [c.strip() for c in cells]) for cells in islice(reader, above, None)
        ]
    except UnicodeDecodeError:
        raise refusal(path, "is not UTF-8 text", SAVE_AS) from None
    except (OSError, csv.Error) as error:
        raise refusal(path, f"cannot be read ({error})", SAVE_AS) from None

    problems = Problems()
    names = [plain(name) for name in header[1]]
    columns = (*required, *optional)
    for name in columns:
        if names.count(name) > 1:
            problems.block(path, f"has two columns named '{name}'", "Remove or rename one.")
    # A patient column that goes unnoticed would put one patient on both sides of a split.
    lookalikes = [name for name in header[1] if re.match("pati?e?i?nt|case|subject", plain(name))]
    if lookalikes and "patient" not in names:
        fix = "Rename it 'patient' if it identifies patients, or else add that column."
        problems.block(path, f"has a column '{lookalikes[0]}' but none named 'patient'", fix)

    records = []
    for line, cells in rows:
        where = f"{path}, line {line}"
        if not any(cells) or [plain(cell) for cell in cells] == names:
            continue
        if any(cells[len(names) :]):
            problems.block(where, "has more cells than the header", f"Quote a cell that holds '{separator}'.")
            continue
        row = dict(zip(names, cells, strict=False))
        if any("\n" in row.get(name, "") for name in columns):
            problems.block(where, "has a cell that runs over several lines", "Close the quote above it.")
        record: dict[str, object] = {name: row.get(name, "") for name in columns}
        if not row.get("path"):
            problems.block(where, "has no path", "Fill it in, or delete the row.")
        for name in set(NUMBERS) & set(columns):
            with problems.gathering():
                record[name] = _number(where, name, row.get(name, ""))
        others = zip(header[1], names, cells, strict=False)
        extra = {title: cell for title, name, cell in others if name and cell and name not in columns}
        records.append({**record, "where": where, "extra": json.dumps(extra)})
    problems.stop_if_blocked()
    types = {name: float if name in NUMBERS else "str" for name in (*columns, "where", "extra")}
    table = pd.DataFrame(records, columns=list(types)).astype(types)
    paths = table.columns.intersection(PATHS)
    return table.assign(**{name: table[name].str.replace("\\", "/").str.removeprefix("./") for name in paths})


def _rows(text: str, separator: str) -> "Reader":
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _find_header(path: Path, text: str, required: tuple[str, ...]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header."""
    top = "".join(islice(io.StringIO(text), LINES_ABOVE_HEADER))
    found = [
        (len(cells), -above, -SEPARATORS.index(separator))
        for separator in SEPARATORS
        for above, cells in enumerate(_rows(top, separator))
        if set(required) <= set(map(plain, cells))
    ]
    if not found:
        raise refusal(
            path, f"has no header row with {' and '.join(map(repr, required))}", "Name the columns."
        )
    _, above, separator = max(found)
    return SEPARATORS[-separator], -above


def _number(where: str, column: str, text: str) -> float:
    if text.lower() in MISSING:
        return math.nan
    if column != "mpp" and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise refusal(where, f"{column} '{text}' may be thousands or a fraction", "Write whole pixels.")
    try:
        value = float(re.sub(r"\s(?=\d{3}\b)", "", text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or value < 0 or (column == "mpp" and value == 0):
        raise refusal(where, f"{column} '{text}' is not a positive number", "Correct it, or leave it empty.")
    return value
