"""Tables of slides and labels, as people save them."""

import json
import math
import re
from pathlib import Path

import pandas as pd

from histotailor.cohort.cells import read_cells
from histotailor.cohort.names import plain
from histotailor.problems import InputError, Problems, refusal

PATHS = ("path", "ihc", "mask")
NUMBERS = ("x", "y", "mpp")
MISSING = ("", "na", "n/a", "nan", "#n/a")  # in a column of numbers; an id may well be NA
# A column that goes unnoticed could put one patient on both sides of a split, or use a slide that is out.
LOOKALIKES = {"patient": "pati?e?i?nt|case|subject", "exclude": "exclu"}


def read_table(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...], problems: Problems | None = None
) -> pd.DataFrame:
    """The named columns, `where` each row is, and its other cells as JSON in `extra`.

    Cells stay text but for NUMBERS, and an absent one is empty. Given `problems`, bad rows are left out.
    """
    (_, titles), *rows = read_cells(path, required)
    found, names, columns = Problems(), [plain(title) for title in titles], (*required, *optional)
    for name in columns:
        if names.count(name) > 1:
            found.block(path, f"has two columns named '{name}'", "Remove or rename one.")
        like = [title for title in titles if re.match(LOOKALIKES.get(name, "(?!)"), plain(title))]
        if like and name not in names:
            fix = f"Rename it '{name}' if that is what it holds, or else add that column."
            found.block(path, f"has a column '{like[0]}' but none named '{name}'", fix)

    records = []
    for line, cells in rows:
        if any(cells) and not (plain(cells[0]) == names[0] and [plain(cell) for cell in cells] == names):
            try:
                records.append(_record(f"{path}, line {line}", cells, titles, names, columns))
            except InputError as error:
                found.extend(error.problems)
    if problems is None:
        found.stop_if_blocked()
    else:
        problems.extend(found)
    types = {name: float if name in NUMBERS else "str" for name in (*columns, "where", "extra")}
    table = pd.DataFrame(records, columns=list(types)).astype(types)
    paths = table.columns.intersection(PATHS)
    return table.assign(**{name: table[name].str.replace("\\", "/").str.removeprefix("./") for name in paths})


def _record(
    where: str, cells: list[str], titles: list[str], names: list[str], columns: tuple[str, ...]
) -> list[object]:
    if any(cells[len(names) :]):
        raise refusal(where, "has more cells than the header", "Quote a cell that holds the separator.")
    row = dict.fromkeys(columns, "") | dict(zip(names, cells, strict=False))
    if any("\n" in row[name] for name in columns):
        raise refusal(where, "has a cell that runs over several lines", "Close the quote above it.")
    if not row["path"]:
        raise refusal(where, "has no path", "Fill it in, or delete the row.")
    others = zip(titles, names, cells, strict=False)
    extra = {title: cell for title, name, cell in others if name and cell and name not in columns}
    values = [_number(where, name, row[name]) if name in NUMBERS else row[name] for name in columns]
    return [*values, where, json.dumps(extra)]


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
