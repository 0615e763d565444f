"""Rows that are not trials of their own, and would count the same answer several times."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxcode.data.sources import FILE_NAME
from jaxcode.data.trials import Trials

Rows = Int[np.ndarray, " row"]
TRIAL_NUMBER = r"(n|num)?trials?(this)?(trial)?(n|no|nr|num|number|id|idx|index|count|counter)?"
LEAST_ROWS, MANY_ROWS = 5, 20
"""Fewer rows than these can repeat by chance: all of their cells, and their answers alone."""


def refuse_repeats(trials: Trials) -> None:
    # A copy of a file has the copy's name for its subject.
    cells = trials.table.cells.drop(columns=FILE_NAME, errors="ignore")
    for first, again in _same_answers(trials):
        one, other = cells.iloc[first], cells.iloc[again]
        if len(one.drop_duplicates()) >= LEAST_ROWS and np.array_equal(one, other):
            reason = (
                f"is the first of {len(again):,} rows that copy earlier ones exactly, as when a "
                "table is pasted twice. Delete the copy, or if the trials really were repeated, "
                "add a column that tells them apart"
            )
            trials.table.refuse(cells.columns[0], np.arange(len(trials)) == again[0], reason)
    if np.ptp(trials.response, axis=0).any() and not (trials.counted or trials.layout.parts):
        _refuse_items(trials)


def _same_answers(trials: Trials) -> Iterator[tuple[Rows, Rows]]:
    """Sets of rows whose answers repeat those of others: in a subject, or in another file."""
    response, files = trials.response, {}
    for rows in pd.Series(trials.subject).groupby(trials.subject_index).indices.values():
        sizes = [len(rows) // copies for copies in (2, 3, 5) if len(rows) % copies == 0]
        pairs = [(rows[:-size], rows[size:]) for size in sizes] + [(rows[:-1:2], rows[1::2])]
        yield from (pair for pair in pairs if np.array_equal(response[pair[0]], response[pair[1]]))
        if len(rows) >= MANY_ROWS and trials.layout.subject == FILE_NAME:
            earlier = files.setdefault(response[rows].tobytes(), rows)
            yield from [(earlier, rows)] * (earlier is not rows)


def _refuse_items(trials: Trials) -> None:
    """Rows with different stimuli that always share an answer are the items of one trial."""
    table = trials.table
    reason = (
        "is on several rows that share one answer, so a row seems to be an item and not a trial. "
        "Name the columns that tell trials apart with --trial"
    )
    for column in table.cells.columns:
        if not re.fullmatch(TRIAL_NUMBER, re.sub(r"[\W_]", "", column.casefold())):
            continue
        number, distinct = pd.factorize(table.cells[column])
        if len(distinct) > 2:
            trial = trials.subject_index * len(distinct) + number
            # Numbers that restart in each block repeat too, but not one after another.
            runs = np.cumsum(np.r_[True, trial[1:] != trial[:-1]])
            table.refuse(column, _items(trials, runs, LEAST_ROWS), reason)
            table.refuse(column, _items(trials, trial, MANY_ROWS), reason)
    changes = np.flatnonzero(np.diff(trials.response.reshape(len(trials), -1), axis=0).any(1)) + 1
    if len(changes) >= MANY_ROWS and (size := np.gcd.reduce(changes)) > 1:
        rows = _items(trials, np.arange(len(trials)) // size, MANY_ROWS)
        table.refuse(table.column(trials.layout.response, "--response"), rows, reason)


def _items(trials: Trials, group: Rows, least: int) -> Bool[np.ndarray, " row"]:
    """The rows after each group's first, if they keep its answer and change its stimuli."""
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    leader = first[inverse]
    later = leader != np.arange(len(trials))
    kept = (trials.response == trials.response[leader]).reshape(len(trials), -1).all(1)[later]
    if later.sum() < max(least, len(trials) / 3) or kept.mean() < 0.99:
        return np.zeros(len(trials), bool)
    return later & ((trials.kind != trials.kind[leader])[later].mean() > 0.5)
