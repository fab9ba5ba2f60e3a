"""Reads a table file's cells as text. The header may lie below title rows, and in any sheet."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import charset_normalizer

from histotailor.problems import refusal

SEPARATORS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
LINES_ABOVE_HEADER = 50
MOST_ROWS, MOST_BYTES, MOST_CELLS = 2_000_000, 500_000_000, 50_000_000
# What Excel writes: CSV UTF-8, "Unicode text", and plain CSV on Windows.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAVE_AS = "Save the table as CSV UTF-8, or as an Excel workbook."

Row = tuple[int, list[str]]  # its line, and its cells
Fit = Callable[[list[str]], int]  # scores how much a row looks like the header; 0 if it cannot be one


def read_cells(path: Path, required: tuple[str, ...], fit: Fit) -> list[Row]:
    """The header, and the rows below it."""
    try:
        _check_limit(path, path.stat().st_size <= MOST_BYTES)
        tables = _read_workbook(path, fit) if path.suffix.lower() in WORKBOOKS else _read_delimited(path, fit)
    except (OSError, csv.Error, zipfile.BadZipFile) as error:
        raise refusal(path, f"cannot be read ({error})", SAVE_AS) from None
    if not tables:
        cause = f"has no header row with {' and '.join(map(repr, required))}"
        raise refusal(path, cause, "Name the columns. The one with the files' names is 'path'.")
    best = max(fit(rows[0][1]) for rows in tables.values())
    sheets = [name for name, rows in tables.items() if fit(rows[0][1]) == best]
    if len(sheets) > 1:
        raise refusal(path, f"has such a table in the sheets {' and '.join(map(repr, sheets))}", "Keep one.")
    return tables[sheets[0]]


def _check_limit(path: Path, is_within: bool) -> None:
    if not is_within:
        cause = f"is over the limit of {MOST_ROWS:,} rows, {MOST_CELLS:,} cells or {MOST_BYTES // 10**6} MB"
        raise refusal(path, cause, "Remove what the study does not need.")


def _headers(rows: Iterable[list[str]], fit: Fit) -> list[tuple[int, int, int]]:
    """Each candidate's fit, width, and minus the number of rows above it. The best is the greatest."""
    top = enumerate(islice(rows, LINES_ABOVE_HEADER))
    return [(score, sum(map(bool, cells)), -above) for above, cells in top if (score := fit(cells))]


def _read_delimited(path: Path, fit: Fit) -> dict[str, list[Row]]:
    decoded = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=math.inf).best()
    if decoded is None:
        raise refusal(path, "is not text in UTF-8, UTF-16 or Windows' Western encoding", SAVE_AS)
    text = re.sub(r"\r\n?", "\n", str(decoded))
    _check_limit(path, text.count("\n") <= MOST_ROWS and max(map(text.count, SEPARATORS)) <= MOST_CELLS)
    top = "".join(islice(io.StringIO(text), LINES_ABOVE_HEADER))
    candidates = [
        (header, -number)
        for number, separator in enumerate(SEPARATORS)
        for header in _headers(csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True), fit)
    ]
    if not candidates:
        return {}
    (*_, minus_above), minus_number = max(candidates)
    reader = csv.reader(io.StringIO(text), delimiter=SEPARATORS[-minus_number], skipinitialspace=True)
    return {
        "": [
            (reader.line_num, [cell.strip() for cell in cells])
            for cells in islice(reader, -minus_above, None)
        ]
    }


def _read_workbook(path: Path, fit: Fit) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.suffix.lower() != ".xls":
        _require_small(path)
    tables = {}
    try:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
            rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
            # A cell that is merged over several rows holds for each of them.
            for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
            if candidates := _headers(rows, fit):
                tables[name] = list(enumerate(rows, 1))[-max(candidates)[-1] :]
    except CalamineError as error:
        raise refusal(path, f"cannot be read as a workbook ({error})", SAVE_AS) from None
    return tables


def _require_small(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell far away could take all memory."""
    with zipfile.ZipFile(path) as book:
        _check_limit(path, sum(part.file_size for part in book.infolist()) <= MOST_BYTES)
        for name in (name for name in book.namelist() if "worksheets/" in name):
            width = height = 0
            for cell in re.finditer(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>', book.read(name)):
                letters, row = cell.groups()
                width, height = (
                    max(width, 26 ** (len(letters) - 1) * (letters[0] - 64)),
                    max(height, int(row)),
                )
            _check_limit(path, width * height <= MOST_CELLS)


def _cell_text(cell: object) -> str:
    """Excel holds every number as a float, and shows 7.0 as 7."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
