"""From a file or a data frame to a table of text, indexed by where each row came from."""

import csv
import io
import itertools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from jaxcode.errors import InputError, listing

LARGEST_FILE = 1_000_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = ",;\t| "
ROWS_ABOVE_HEADER = 50

Row = tuple[int, list[str]]


def load_table(source: Any, expected: Sequence[str]) -> pd.DataFrame:
    """Cells as stripped text, indexed by file and row. The header names an `expected` column."""
    if hasattr(source, "to_pandas"):
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, source.attrs.get("name", "the data frame"))
    path = Path(os.fspath(source))
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is above the limit of {LARGEST_FILE:,} bytes for one file.")
    try:
        if path.suffix.lower() == ".parquet":
            return _from_frame(pd.read_parquet(path), str(path))
        if path.suffix.lower() == ".xlsx":
            return _from_workbook(path, expected)
        return _from_text(path, expected)
    except InputError:
        raise
    except Exception as error:  # Each format's library has errors of its own.
        raise InputError(f"{path} cannot be read: {error}") from error


def _from_frame(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    named = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    cells = frame.astype(str).mask(frame.isna(), "")
    return _tidy(cells, name, range(1, len(frame) + 1))


def _from_workbook(path: Path, expected: Sequence[str]) -> pd.DataFrame:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    rows = {
        name: list(enumerate(s.fillna("").to_numpy().tolist(), 1)) for name, s in sheets.items()
    }
    with_trials = [name for name in rows if _find_header(rows[name], expected)[0][0]]
    if len(with_trials) > 1:
        raise InputError(
            f"{path} has data on the sheets {listing(with_trials)}. Save each as a file of its own."
        )
    return _from_rows(rows[(with_trials or list(rows))[0]], path, expected)


def _from_text(path: Path, expected: Sequence[str]) -> pd.DataFrame:
    matches = charset_normalizer.from_path(path, threshold=1, cp_isolation=ENCODINGS)
    # Valid UTF-8 is no accident, but a short file can score better as something else.
    text = next((each for each in matches if each.encoding == "utf_8"), matches.best())
    if text is None:
        raise InputError(f"{path} is not text. Save it as CSV, TSV, xlsx or Parquet.")
    lines = io.StringIO(unicodedata.normalize("NFC", str(text)), newline="").readlines()

    def split(lines: list[str], separator: str, strict: bool) -> Iterable[Row]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        try:
            yield from ((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise InputError(f"{path}, row {reader.line_num}: broken quotes ({error}).") from None

    top = lines[:ROWS_ABOVE_HEADER]
    separator = max(SEPARATORS, key=lambda s: _rank(list(split(top, s, False)), s, expected))
    return _from_rows(list(split(lines, separator, True)), path, expected)


def _rank(rows: list[Row], separator: str, expected: Sequence[str]) -> tuple[bool, bool, int]:
    # Spaces split a title into many cells, so they separate only where nothing else does.
    (named, width), _ = _find_header(rows, expected)
    return named and width > 1, separator != " " and width > 1, width


def _find_header(rows: list[Row], expected: Sequence[str]) -> tuple[tuple[bool, int], int]:
    """The widest of the first rows that names an expected column, or else the widest."""
    wanted = {name.casefold() for name in expected}
    scores = [
        (any(cell.strip().casefold() in wanted for cell in row), sum(map(bool, row)))
        for _, row in itertools.islice(rows, ROWS_ABOVE_HEADER)
    ] or [(False, 0)]
    return max(scores), scores.index(max(scores))


def _from_rows(rows: list[Row], path: Path, expected: Sequence[str]) -> pd.DataFrame:
    (_, named), position = _find_header(rows, expected)
    if not named:
        raise InputError(f"{path} is empty.")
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
