"""A table of text whose errors name the file, the column and the row."""

import dataclasses
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped

from jaxcode.data.decimals import Doubts
from jaxcode.errors import InputError, listing

BLANKS = ("", "na", "n/a", "#n/a", "nan", "none", "null", "<na>")
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
LARGEST_NUMBER = 1e30
LISTED = ", item "
"""In the names of the columns that a list is split into."""


def code_of(text: object) -> str:
    """One spelling for codes that mean the same: 'Red' and 'red', or '1' and '1.0'."""
    text = str(text).strip().casefold()
    try:
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    except ValueError:
        return text


def natural_order(labels: Iterable[str]) -> list[str]:
    """The distinct labels with 2 before 10, so that nothing depends on the order of the rows."""

    def key(label: str) -> tuple[list[object], str]:
        parts = re.split(r"(\d+(?:\.\d+)?)", label)
        return [float(part) if i % 2 else part for i, part in enumerate(parts)], label

    return sorted(set(labels), key=key)


def reading_order(labels: Iterable[str]) -> list[str]:
    """As `natural_order`, but labels that are all numbers go by their values, with their signs."""
    ordered = natural_order(labels)
    values = pd.to_numeric(pd.Series([x or "0" for x in ordered]), errors="coerce")
    return ordered if values.isna().any() else [ordered[i] for i in values.argsort(kind="stable")]


@dataclasses.dataclass(frozen=True)
class Table:
    cells: pd.DataFrame
    doubts: Doubts = dataclasses.field(default_factory=Doubts)
    unread: tuple[str, ...] = ()
    """The files and sheets that lay beside these, and hold no table of trials."""
    lacking: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For a column that only some of the files have, one that lacks it."""
    takes_rules: bool = False
    """Whether --where applies to these columns."""

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: np.ndarray) -> "Table":
        return self.with_cells(self.cells.iloc[rows])

    def with_cells(self, cells: pd.DataFrame) -> "Table":
        return dataclasses.replace(self, cells=cells)

    @property
    def source(self) -> str:
        files = self.cells.index.levels[0]
        return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more files"

    def find(self, name: str) -> str | None:
        """The column of this name, in any letter case."""
        matches = [c for c in self.cells.columns if c.casefold() == name.casefold()]
        matches = [name] if name in matches else matches
        if len(matches) > 1:
            raise InputError(f"{self.source}: '{name}' could mean any of {listing(matches)}.")
        if matches and (file := self.lacking.get(matches[0])):
            raise InputError(
                f"{file} has no column '{matches[0]}', which the other files have. Correct that, "
                "or name only the files of trials."
            )
        return matches[0] if matches else None

    def column(self, name: str, option: str) -> str:
        return self.find(name) or self._lacks(f"'{name}'", option)

    def numbered(self, stem: str, option: str) -> list[str]:
        """The column named `stem`, or else all that are `stem` followed by a number."""
        pattern = re.compile(re.escape(stem) + r"[ _.]?(\d+)", re.IGNORECASE)
        found = [(int(m[1]), m[0]) for m in map(pattern.fullmatch, self.cells.columns) if m]
        if column := self.find(stem):
            if len(found) > 1 and min(found)[0] <= 1:
                raise InputError(
                    f"{self.source}: {option} {stem} could mean the column '{column}', or the "
                    f"columns {listing(name for _, name in sorted(found))}. Rename or delete one."
                )
            return [column]
        if not found:
            self._lacks(f"'{stem}', nor '{stem}1', '{stem}2' and so on", option)
        numbers, columns = zip(*sorted(found), strict=True)
        start = min(numbers[0], 1)
        if numbers != tuple(range(start, start + len(numbers))):
            raise InputError(
                f"{self.source}: the columns {listing(columns)} skip or repeat a number."
            )
        return [self.column(name, option) for name in columns]

    def per_option(self, name: str, options: Sequence[str]) -> list[str]:
        """Each option's own column, as in `red_contrast` or `contrast1`; none if any lacks one."""
        for form in ("{option}_{name}", "{name}_{option}", "{name}{number}", "{name}_{number}"):
            names = [form.format(option=o, name=name, number=i) for i, o in enumerate(options, 1)]
            columns = [column for column in map(self.find, names) if column]
            if len(columns) == len(options):
                return columns
        return []

    def _lacks(self, described: str, option: str) -> NoReturn:
        raise InputError(
            f"{self.source} has no column {described}. Its columns are "
            f"{listing(self.cells.columns, 40)}. Name the right one with {option}."
        )

    def refuse(self, column: str, bad: Bool[np.ndarray, " row"], reason: str) -> None:
        """Raise on the first bad row, if there is one."""
        if not bad.any():
            return
        first, others = int(np.argmax(bad)), int(bad.sum()) - 1
        file, row = self.cells.index[first]
        raise InputError(
            f"{file}, column '{column}', row {row}: '{self.cells[column].iloc[first][:60]}' "
            f"{reason}."
            + f" The same holds for {others:,} more rows." * bool(others)
            + ("" if "--where" in reason else self._way_to_leave_out(column, bad))
        )

    def _way_to_leave_out(self, column: str, bad: Bool[np.ndarray, " row"]) -> str:
        """A rule, if one takes no sound row with it."""
        text = self.cells[column]
        value = text.iloc[int(np.argmax(bad))]
        if not self.takes_rules or bad.mean() > 0.5:
            return ""
        if LISTED in column or len(value) > 60 or (text[~bad] == value).any():
            return " To leave it out, delete the row."
        return f" To leave it out, add --where {shlex.quote(f'{column}!={value}')}."

    def refuse_any(
        self, columns: Sequence[str], bad: Bool[np.ndarray, "column row"], reason: str
    ) -> None:
        for column, own in zip(columns, bad, strict=True):
            self.refuse(column, own, reason)

    def codes(self, column: str, declared: Collection[str] = ()) -> Shaped[np.ndarray, " row"]:
        """Each cell's code, and '' where it is blank. A `declared` code is never a blank."""
        positions, distinct = pd.factorize(self.cells[column])
        blanks = set(BLANKS) - set(map(code_of, declared))
        codes = ["" if text.casefold() in blanks else code_of(text) for text in distinct]
        return np.array(codes, object)[positions]

    def lacks_value(
        self, column: str, missing: Collection[str], declared: Collection[str] = ()
    ) -> Bool[np.ndarray, " row"]:
        """Where a cell is blank, or holds a code of --missing."""
        codes = pd.Series(self.codes(column, declared))
        return codes.isin(["", *map(code_of, missing)]).to_numpy()

    def without(self, names: Iterable[str]) -> "Table":
        return self.with_cells(self.cells.drop(columns=list(filter(None, map(self.find, names)))))

    def blanked(self, column: str, rows: Bool[np.ndarray, " row"]) -> "Table":
        return self.with_cells(self.cells.assign(**{column: self.cells[column].mask(rows, "")}))

    def labels(self, column: str) -> Shaped[np.ndarray, " row"]:
        """The names of subjects or conditions, as written."""
        positions, distinct = pd.factorize(self.cells[column])
        folded = pd.Index([text.casefold() for text in distinct.tolist()], dtype=object)
        # 'none' is a usual name for a control condition, so it is no blank here.
        blank = folded.isin(set(BLANKS) - {"none"})
        self.refuse(column, blank[positions], "is blank, but every trial needs a value here")
        reason = "differs only in letter case from another label; spell them alike or apart"
        self.refuse(column, folded.duplicated()[positions], reason)
        return distinct.to_numpy(object)[positions]

    def subjects(self, column: str) -> Shaped[np.ndarray, " row"]:
        labels = self.labels(column)
        counts = pd.Series(labels).value_counts()
        lone = [name for name in counts.index[counts == 1] if name.casefold() in SUMMARIES]
        if lone and len(counts) > 1:
            self.refuse(
                column, labels == lone[0], "looks like a row of totals; delete or rename it"
            )
        return labels

    def holds_numbers(self, columns: Sequence[str]) -> bool:
        """True if most filled cells do, so that a slip among numbers does not make them text."""
        cells = pd.Series(self.cells[list(columns)].to_numpy().ravel(), dtype=str)
        filled = cells[~cells.str.lower().isin(BLANKS)]
        return filled.str.fullmatch(r"[-+−]?[\d.,]+([eE][-+]?\d+)?").sum() > len(filled) / 2

    def numbers(self, column: str) -> Float[np.ndarray, " row"]:
        """Finite numbers, and NaN where a cell is blank."""
        text = self.cells[column].str.replace("−", "-")
        unsettled = r"\d[.,]\d" if column in self.doubts.thousands else r"\d,\d"
        reason = (
            "has a mark that may stand for decimals or for thousands, and the rest of the file "
            "does not settle which. Write all numbers alike, or give --decimal point or comma"
        )
        self.refuse(column, text.str.contains(unsettled).to_numpy(), reason)
        values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
        blank = text.str.lower().isin(BLANKS).to_numpy()
        self.refuse(column, np.isnan(values) & ~blank, "is not a number")
        self.refuse(column, np.abs(values) > LARGEST_NUMBER, "is too large to be a real value")
        return values

    def required(self, column: str) -> Float[np.ndarray, " row"]:
        values = self.numbers(column)
        self.refuse(column, np.isnan(values), "is blank, but every row needs a number here")
        return values
