"""From a file or a data frame to a table of text, indexed by where each row came from."""

import contextlib
import csv
import io
import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from bs4.dammit import UnicodeDammit

from jaxcode.data.decimals import Decimal, standardised
from jaxcode.data.records import from_json, from_matlab
from jaxcode.data.table import Table
from jaxcode.errors import InputError, listing

LARGEST_FILE = 1_000_000_000
SEPARATORS = ",;\t| "
ROWS_ABOVE_HEADER = 50

Row = tuple[int, list[str]]


def load_table(source: Any, expected: Sequence[str], decimal: Decimal | None = None) -> Table:
    """Cells as stripped text, indexed by file and row. The header names an `expected` column."""
    cells, separator, unread = _load(source, expected)
    return Table(*standardised(cells, separator, decimal), unread=unread)


def _load(source: Any, expected: Sequence[str]) -> tuple[pd.DataFrame, str, tuple[str, ...]]:
    """The cells, their separator and the sheets left unread. Stored numbers count as CSV's."""
    if hasattr(source, "to_pandas"):
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, source.attrs.get("name", "the data frame")), ",", ()
    path = Path(os.fspath(source))
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is above the limit of {LARGEST_FILE:,} bytes for one file.")
    try:
        if path.suffix.lower() == ".parquet":
            return _from_frame(pd.read_parquet(path), str(path)), ",", ()
        if path.suffix.lower() == ".json":
            return _from_frame(from_json(path), str(path)), ",", ()
        if path.suffix.lower() == ".mat":
            frame, unread = from_matlab(path, expected)
            return _from_frame(frame, str(path)), ",", unread
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            cells, unread = _from_workbook(path, expected)
            return cells, ",", unread
        return *_from_text(path, expected), ()
    except InputError:
        raise
    except Exception as error:  # Each format's library has errors of its own.
        raise InputError(f"{path} cannot be read: {error}") from error


def _from_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    named = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    cells = frame.astype(str).mask(frame.isna(), "")
    return _tidy(cells, name, range(1, len(frame) + 1))


def _from_workbook(path: Path, expected: Sequence[str]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    sheets = {name: rows for name, rows in _sheets(path).items() if any(any(r) for _, r in rows)}
    if not sheets:
        raise InputError(f"{path} is empty.")
    headers = {name: _find_header(rows, expected)[0] for name, rows in sheets.items()}
    main = max(headers, key=lambda name: headers[name][0])
    others = [name for name in sheets if name != main]
    if rivals := [
        name
        for name in others
        if headers[name][0] or any(_like_data(row, headers[main][1]) for _, row in sheets[name])
    ]:
        raise InputError(
            f"{path} has data on the sheets {listing([main, *rivals])}. Save each as a file of its "
            "own, with a header."
        )
    return _from_rows(sheets[main], path, expected), tuple(f"{path.name}: {x}" for x in others)


def _sheets(path: Path) -> dict[str, list[Row]]:
    """Read without pandas, which takes an error such as #REF! for a blank."""
    import openpyxl

    def read(stored_values: bool) -> dict[str, list[tuple[Any, ...]]]:
        # Its warnings are of styles and extensions, which hold no data.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, read_only=True, data_only=stored_values)
            with contextlib.closing(book):
                for sheet in book.worksheets:
                    sheet.reset_dimensions()
                return {sheet.title: list(sheet.iter_rows()) for sheet in book.worksheets}

    typed = read(False)
    formulas = any(cell.data_type == "f" for rows in typed.values() for row in rows for cell in row)
    sheets = {}
    for name, rows in (read(True) if formulas else typed).items():
        texts = [list(map(_cell_text, *pair)) for pair in zip(rows, typed[name], strict=True)]
        width = max(map(len, texts), default=0)
        sheets[name] = [(n, row + [""] * (width - len(row))) for n, row in enumerate(texts, 1)]
    return sheets


def _cell_text(stored: Any, typed: Any) -> str:
    """A formula that was never calculated stays a formula, and so is no blank."""
    value = typed.value if stored.value is None and stored.data_type == "n" else stored.value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _like_data(row: list[str], width: int) -> bool:
    """About as wide as the header, and with numbers in it, where a title or a note is not."""
    filled = [cell.strip() for cell in row if cell.strip()]
    numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,]*\d", cell)) for cell in filled)
    return len(filled) > 2 / 3 * width and numbers >= max(2, len(filled) / 3)


def _from_text(path: Path, expected: Sequence[str]) -> tuple[pd.DataFrame, str]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV, TSV, xlsx or Parquet.")
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline="").readlines()

    def split(lines: list[str], separator: str, strict: bool) -> Iterable[Row]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            yield from ((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise InputError(f"{path}, row {reader.line_num}: broken quotes ({error}).") from None

    top = lines[:ROWS_ABOVE_HEADER]
    separator = max(SEPARATORS, key=lambda s: _rank(list(split(top, s, False)), s, expected))
    return _from_rows(list(split(lines, separator, True)), path, expected), separator


def _rank(rows: list[Row], separator: str, expected: Sequence[str]) -> tuple[bool, bool, int]:
    # Spaces split a title into many cells, so they separate only where nothing else does.
    (named, width), _ = _find_header(rows, expected)
    return named > 0 and width > 1, separator != " " and width > 1, width


def _find_header(rows: list[Row], expected: Sequence[str]) -> tuple[tuple[int, int], int]:
    """Of the first rows, the widest of those that name the most expected columns."""
    wanted = {name.casefold() for name in expected}
    scores = [
        (len(wanted & {cell.strip().casefold() for cell in row}), sum(map(bool, row)))
        for _, row in itertools.islice(rows, ROWS_ABOVE_HEADER)
    ] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _from_rows(rows: list[Row], path: Path, expected: Sequence[str]) -> pd.DataFrame:
    (_, named), position = _find_header(rows, expected)
    if not named:
        raise InputError(f"{path} is empty.")
    # E-Prime writes each column's type, role and flag above its name.
    from_e_prime = any("EXPNAME" in row for _, row in rows[:position])
    above = [number for number, row in rows[:position] if _like_data(row, named)]
    if above and not from_e_prime:
        raise InputError(f"{path}, row {above[0]} looks like data, but stands above the header.")
    header = rows[position][1]
    while not header[-1].strip():
        header = header[:-1]
    width = len(header)
    body = [(n, row) for n, row in rows[position + 1 :] if "".join(row).strip()]
    for number, row in body:
        if len(row) < width or "".join(row[width:]).strip():
            raise InputError(
                f"{path}, row {number}: {len(row)} cells under a header of {width}. Every row "
                "needs one cell a column, with no row names, notes or unquoted decimal commas."
            )
    cells = pd.DataFrame([row[:width] for _, row in body], columns=header, dtype=str)
    return _tidy(cells, str(path), [number for number, _ in body])


def _bare(text: pd.Series) -> pd.Series:
    """Without spaces, or the apostrophe that keeps a spreadsheet from running a cell."""
    text = text.str.strip()
    return (
        text.str.replace(r"^'([=+\-@])", r"\1", regex=True)
        if text.str.startswith("'").any()
        else text
    )


def _tidy(cells: pd.DataFrame, name: str, rows: Iterable[int]) -> pd.DataFrame:
    cells = cells.set_axis([str(column).strip() for column in cells.columns], axis="columns")
    cells = cells.loc[:, cells.columns != ""]
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()]
        raise InputError(f"{name} has more than one column named {listing(twice)}.")
    cells = pd.DataFrame({column: _bare(cells[column]) for column in cells.columns})
    cells.index = pd.MultiIndex.from_product([[name], list(rows)])
    return cells[(cells != "").any(axis="columns")]
