"""Files, folders and frames, joined into one table whose subjects stay apart."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcode.data.decimals import Doubts
from jaxcode.data.files import load_table
from jaxcode.data.layout import Layout
from jaxcode.data.table import BLANKS, Table, natural_order
from jaxcode.errors import InputError, listing

MOST_TRIALS = 5_000_000
FILE_NAME = "file"
"""The subject column that is made from the files' names, where they have none."""
TABLES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
"""In a folder, files with these endings are read or refused. Others are listed as not read."""
RECORDS = (".json", ".mat")
"""Read from a folder that has no tables, beside which they are mostly settings or copies."""
LIKE_SUBJECT = (
    r"(subjects?|subj?|sbj|participants?|ppt?|observer|worker|person|patient|user|animal|monkey"
    r"|rat|mouse|listener|proband)"
    r"(public|private)?(id|idx|index|nr|no|num|number|name|code|label)?"
    r"|(prolific|sona|mturk|run)?[ps]?id|vpn?|initials"
)


def load_sources(source: Any, layout: Layout, typed_now: bool) -> tuple[Table, Layout]:
    unread: list[str] = []
    if isinstance(source, str | Path) and Path(source).is_dir():
        source, unread = _folder(Path(source))
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InputError("The list of files to read is empty.")
    subject = layout.subject or "subject"
    tables, rows = [], 0
    for each in sources:
        tables.append(load_table(each, (layout.response, subject), layout.decimal))
        if (rows := rows + len(tables[-1])) > MOST_TRIALS:
            raise InputError(f"{tables[-1].source}: above the limit of {MOST_TRIALS:,} trials.")
    if not layout.subject and not any(table.find(subject) for table in tables):
        if typed_now:
            refuse_unnamed_subjects(tables)
        layout = dataclasses.replace(layout, subject=FILE_NAME) if len(tables) > 1 else layout
    if layout.sessions and layout.subject == FILE_NAME:
        raise InputError("With --sessions, a column must name the subject. Give it with --subject.")
    alone = len(tables) == 1 and layout.subject != FILE_NAME and not layout.sessions
    table = tables[0] if alone else _combine(tables, layout)
    sheets = [name for each in tables for name in each.unread]
    return dataclasses.replace(table, unread=(*unread, *sheets), takes_rules=True), layout


def _folder(folder: Path) -> tuple[list[Path], list[str]]:
    # Hidden files and Excel's lock files hold no trials.
    entries = [path for path in sorted(folder.iterdir()) if path.name[0] not in ".~"]
    files = [f for f in entries if f.suffix.lower() in TABLES and f.stem.lower() != "readme"]
    if not (files := files or [f for f in entries if f.suffix.lower() in RECORDS]):
        raise InputError(f"{folder} holds no file that ends in {listing(TABLES + RECORDS)}.")
    return files, [path.name for path in entries if path not in files]


def refuse_unnamed_subjects(tables: list[Table]) -> None:
    """With no subject column each file is one subject, unless another column says otherwise."""
    seen: set[tuple[str, str]] = set()
    for table in tables:
        for column in table.cells.columns:
            name = re.sub(r"[\W_]", "", column.casefold())
            if not re.fullmatch(LIKE_SUBJECT, name):
                continue
            people = [x for x in table.cells[column].unique() if x.casefold() not in BLANKS]
            own = {(name, person) for person in people}
            # An 'id' that differs on most rows numbers the trials.
            if 1 < len(people) <= len(table) / 2 or (len(people) == 1 and own & seen):
                raise InputError(
                    f"{table.source} has no column 'subject', but '{column}' seems to name the "
                    f"subjects ({listing(people, 4)}). Give --subject {column}, or if each file is "
                    f"one subject, --subject {FILE_NAME}."
                )
            seen |= own


def _combine(tables: list[Table], layout: Layout) -> Table:
    """One file a subject: a file with no subject column names its subject."""
    subject = layout.subject or "subject"
    spelling = {subject.casefold(): subject}
    frames, owner = [], {}
    if layout.sessions:
        order = pd.Index(natural_order(table.source for table in tables))
        tables = sorted(tables, key=lambda table: order.get_loc(table.source))
    for table in tables:
        cells = table.cells.rename(columns=lambda name: spelling.setdefault(name.casefold(), name))
        if layout.subject not in (None, FILE_NAME) or table.find(subject):
            table.column(subject, "--subject")
        else:
            cells = cells.assign(**{subject: Path(table.source).stem})
        if layout.sessions and not table.find(FILE_NAME):
            cells = cells.assign(**{FILE_NAME: Path(table.source).stem})
        for name in set(cells[subject]) - {""}:
            if (other := owner.setdefault(name, table)) is not table and not layout.sessions:
                raise InputError(
                    f"Subject '{name}' is in both {other.source} and {table.source}. Give two "
                    "people two names, or if these are one person's sessions, add --sessions."
                )
        frames.append(cells)
    doubts = (
        frozenset(spelling[name.casefold()] for names in kind for name in names)
        for kind in zip(*(table.doubts for table in tables), strict=True)
    )
    cells = pd.concat(frames).fillna("")
    lacking = {
        column: table.source
        for table, frame in zip(tables, frames, strict=True)
        for column in cells.columns.difference(frame.columns)
    }
    return Table(cells, Doubts(*doubts), lacking=lacking)
