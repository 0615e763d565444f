"""`read_trials`: the steps that every task's files share."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcode.data import comparison, custom, estimation, search
from jaxcode.data.columns import Reading, read_subjects
from jaxcode.data.files import load_table
from jaxcode.data.layout import Layout
from jaxcode.data.table import Table, code_of
from jaxcode.data.trials import FILTERED, Trials
from jaxcode.errors import InputError, listing

MOST_TRIALS = 5_000_000
FILE_NAME = "file"
"""The subject column that is made from the files' names, where they have none."""
READERS: dict[str, Callable[[Table, Layout], Reading]] = {
    "comparison": comparison.read,
    "estimation": estimation.read,
    "search": search.read_search,
    "trace": search.read_trace,
    "custom": custom.read,
}


def read_trials(
    source: Any, layout: Layout | None = None, *, responses: bool | None = True, **options: Any
) -> Trials:
    """Read a file, a list of files, a folder or a data frame. `options` are `Layout`'s fields.

    With `responses=False` the source is a design to simulate, and needs no response column.
    With None, responses are read if it has them.
    """
    layout = dataclasses.replace(layout or Layout(), **options)
    if layout.task not in READERS:
        raise InputError(f"There is no task '{layout.task}'. The tasks are {listing(READERS)}.")
    table, layout = _load(source, layout)
    left_out: list[tuple[str, str, int]] = []

    def leave_out(table: Table, rows: np.ndarray, reason: str) -> Table:
        column = table.find(layout.subject or "subject")
        who = table.cells[column][rows] if column else pd.Series(["1"] * rows.sum())
        left_out.extend((name, reason, int(n)) for name, n in who.value_counts(sort=False).items())
        if rows.all():
            raise InputError(
                f"{table.source} has no usable trial: its last {len(rows):,} rows were left out "
                f"({reason})."
            )
        return table[np.flatnonzero(~rows)]

    if not len(table):
        raise InputError(f"{table.source} has a header but no usable trial.")
    table = leave_out(table, ~_wanted(table, layout.where), FILTERED)
    if responses or (responses is None and table.find(layout.response)):
        answers = table.codes(table.column(layout.response, "--response"), layout.declared)
        missed = pd.Series(answers).isin(["", *map(code_of, layout.missing)]).to_numpy()
        if layout.task == "search" and "none" not in map(
            code_of, [*layout.declared, *layout.missing]
        ):
            column = table.column(layout.response, "--response")
            reason = "may mean absent or missed; name it with --absent or with --missing"
            table.refuse(column, (table.cells[column] == "none").to_numpy(), reason)
        table = leave_out(table, missed, "with no response")
    else:
        table = Table(table.cells.drop(columns=table.find(layout.response) or []))
    reading = READERS[layout.task](table, layout)
    leave_out(table, reading.unusable, reading.why_unusable)
    trials = Trials(
        table,
        reading.inputs,
        reading.response,
        read_subjects(table, layout),
        reading.layout,
        reading.codes,
        tuple(left_out),
        simulated=bool((mark := table.find("simulated")) and (table.codes(mark) == "true").all()),
    )
    return trials[~reading.unusable]


def _load(source: Any, layout: Layout) -> tuple[Table, Layout]:
    if isinstance(source, str | Path) and Path(source).is_dir():
        suffixes = (".csv", ".tsv", ".xlsx", ".parquet")
        files = [f for f in sorted(Path(source).iterdir()) if f.suffix.lower() in suffixes]
        # Hidden files and Excel's lock files hold no trials.
        if not (files := [f for f in files if f.name[0] not in ".~"]):
            raise InputError(f"{source} holds no file that ends in {listing(suffixes)}.")
        source = files
    sources = list(source) if isinstance(source, list | tuple) else [source]
    subject = layout.subject or "subject"
    tables, rows = [], 0
    for each in sources:
        tables.append(Table(load_table(each, (layout.response, subject))))
        if (rows := rows + len(tables[-1])) > MOST_TRIALS:
            raise InputError(f"{tables[-1].source}: above the limit of {MOST_TRIALS:,} trials.")
    if len(tables) == 1 and layout.subject != FILE_NAME:
        return tables[0], layout
    if not layout.subject and not any(table.find(subject) for table in tables):
        layout = dataclasses.replace(layout, subject=FILE_NAME)
    return _combine(tables, layout), layout


def _combine(tables: list[Table], layout: Layout) -> Table:
    """One file a subject: a file with no subject column names its subject."""
    subject = layout.subject or "subject"
    spelling = {subject.casefold(): subject}
    frames, owner = [], {}
    for table in tables:
        cells = table.cells.rename(columns=lambda name: spelling.setdefault(name.casefold(), name))
        if layout.subject not in (None, FILE_NAME) or table.find(subject):
            table.column(subject, "--subject")
        else:
            cells = cells.assign(**{subject: Path(table.source).stem})
        if frames and (odd := set(cells.columns) ^ set(frames[0].columns)):
            raise InputError(
                f"{tables[0].source} and {table.source} must have the same columns, but only one "
                f"has {listing(sorted(odd))}."
            )
        for name in set(cells[subject]) - {""}:
            if (other := owner.setdefault(name, table)) is not table:
                raise InputError(
                    f"Subject '{name}' is in both {other.source} and {table.source}. Give two "
                    "people two names, or put one person's sessions in one file."
                )
        frames.append(cells)
    return Table(pd.concat(frames))


def _wanted(table: Table, rules: tuple[str, ...]) -> np.ndarray:
    """All the rules must hold, except that several values for one column are alternatives."""
    wanted, allowed = np.ones(len(table), bool), {}
    for rule in rules:
        if not (parts := re.fullmatch(r"(.+?)(!=|==?)(.*)", rule)):
            raise InputError(f"--where takes COLUMN=VALUE or COLUMN!=VALUE, not '{rule}'.")
        column, value = table.column(parts[1].strip(), "--where"), parts[3].strip()
        text = table.cells[column]
        distinct = text.unique()
        matches = [each for each in distinct if code_of(each) == code_of(value)]
        # '007' and '7' are one number, but two subjects.
        if value.isdigit() and value in matches:
            matches = [each for each in matches if each == value or not each.isdigit()]
        if not matches and parts[2] != "!=":
            raise InputError(
                f"{table.source}: no row has '{value}' in column '{column}', which holds "
                f"{listing(distinct)}."
            )
        if parts[2] == "!=":
            wanted &= ~text.isin(matches).to_numpy()
        else:
            allowed[column] = allowed.get(column, False) | text.isin(matches).to_numpy()
    return np.all([wanted, *allowed.values()], axis=0)
