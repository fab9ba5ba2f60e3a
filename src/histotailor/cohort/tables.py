"""Tables of slides and labels, as people save them."""

import json
import math
import re
from functools import partial
from pathlib import Path

import pandas as pd

from histotailor.cohort.cells import read_cells
from histotailor.cohort.columns import column_positions, fit_of_header
from histotailor.cohort.names import NO, YES, is_missing, name_key
from histotailor.problems import InputError, Problems, refusal, some_of

PATHS = ("path", "ihc", "mask")
NUMBERS = ("x", "y", "mpp")
# Kept as typed, since a file or a class may well be called NA.
LITERAL = ("path", "label")
NO_PATIENT = r"\W*|unknown|none|missing"


def read_table(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...], problems: Problems | None = None
) -> pd.DataFrame:
    """The named columns, `where` each row is, and its other cells as JSON in `extra`.

    Cells stay text but for NUMBERS, and a missing one is empty. `exclude` holds the reason to leave a row
    out, if there is one. Given `problems`, a bad row is kept with the cause in `fault`.
    """
    (_, titles), *rows = read_cells(path, required, partial(fit_of_header, required=required))
    header, faults, columns = list(map(name_key, titles)), Problems(), (*required, *optional)
    rows = [
        (line, cells + [""] * (len(titles) - len(cells)))
        for line, cells in rows
        if any(cells) and not (name_key(cells[0]) == header[0] and list(map(name_key, cells)) == header)
    ]
    values = [[cells[number] for _, cells in rows] for number in range(len(titles))]
    positions = column_positions(
        path, titles, values, (*columns, *["include"] * ("exclude" in columns)), faults
    )
    if lacking := [name for name in required if name not in positions]:
        cause = f"has no column '{lacking[0]}', only {some_of(map(repr, filter(None, titles)), 10)}"
        raise refusal(path, cause, f"Rename the one that holds it '{lacking[0]}'.")
    answers = {cell.lower() for cell in values[positions["include"]]} if "include" in positions else None

    records, extra_columns = [], [n for n, name in enumerate(header) if name and n not in positions.values()]
    for line, cells in rows:
        row = dict.fromkeys(columns, "") | {
            name: cells[number] * (name in LITERAL or not is_missing(cells[number]))
            for name, number in positions.items()
        }
        where, extra = (
            f"{path}, line {line}",
            {titles[n]: cells[n] for n in extra_columns if not is_missing(cells[n])},
        )
        try:
            if any(cells[len(titles) :]):
                raise refusal(
                    where, "has more cells than the header", "Quote a cell that holds the separator."
                )
            record = _parse_row(where, row, answers)
        except InputError as error:
            faults.extend(error.problems)
            record = (
                row | dict.fromkeys(NUMBERS, math.nan) | {"exclude": "", "fault": error.problems[0].cause}
            )
        records.append({"where": where, "extra": json.dumps(extra), "fault": ""} | record)
    if problems is None:
        faults.stop_if_blocked()
    else:
        problems.extend(faults)
    types = {name: float if name in NUMBERS else "str" for name in (*columns, "where", "extra", "fault")}
    table = pd.DataFrame(records, columns=list(types)).astype(types)
    paths = table.columns.intersection(PATHS)
    return table.assign(**{name: table[name].str.replace("\\", "/").str.removeprefix("./") for name in paths})


def _parse_row(where: str, row: dict[str, str], answers: set[str] | None) -> dict[str, object]:
    """`answers` are the values of the table's `include` column, if it has one."""
    if any("\n" in cell for cell in row.values()):
        raise refusal(where, "has a cell that runs over several lines", "Close the quote above it.")
    if not row["path"]:
        raise refusal(where, "has no path", "Fill it in, or delete the row.")
    record: dict[str, object] = {
        name: _parse_number(where, name, cell) if name in NUMBERS else cell for name, cell in row.items()
    }
    if re.fullmatch(NO_PATIENT, row.get("patient", "").lower()):
        record["patient"] = ""
    if row.get("exclude", "").lower() in ("", *NO):
        is_included = answers is None or _is_included(where, row["include"].lower(), answers)
        record["exclude"] = "" if is_included else "not included"
    return record


def _is_included(where: str, answer: str, answers: set[str]) -> bool:
    """Where only the rows to use are marked, or only the others, an empty cell is the opposite."""
    if answer in (*YES, *NO):
        return answer in YES
    if answer or (answers.intersection(YES) and answers.intersection(NO)):
        raise refusal(where, f"include '{answer}' is neither yes nor no", "Write one of the two.")
    return not answers.intersection(YES)


def _parse_number(where: str, column: str, text: str) -> float:
    if not text:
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
