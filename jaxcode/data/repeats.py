"""Rows that are not trials of their own, and would count the same answer several times."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from jaxcode.data.table import Table

LEAST_ROWS = 5
"""Fewer rows than this can repeat by chance."""
LEAST_SCATTERED = 20


def refuse_repeats(
    table: Table, subjects: Shaped[np.ndarray, " row"], response: Float[np.ndarray, " row"]
) -> None:
    who = pd.factorize(subjects)[0]
    _refuse_copies(table, who, response)
    for column in table.cells.columns:
        if re.search("trial", column, re.IGNORECASE) and np.ptp(response):
            _refuse_long_rows(table, column, who, response)


def _refuse_copies(table: Table, who: np.ndarray, response: np.ndarray) -> None:
    for rows in pd.Series(who).groupby(who).indices.values():
        for size in (len(rows) // copies for copies in (2, 3) if len(rows) % copies == 0):
            first, again = rows[:-size], rows[size:]
            if (response[first] != response[again]).any():
                continue
            one, other = table.cells.iloc[first], table.cells.iloc[again]
            if len(one.drop_duplicates()) >= LEAST_ROWS and np.array_equal(one, other):
                reason = (
                    f"begins an exact copy of this subject's first {size:,} rows, as when a table "
                    "is pasted twice. Delete the copy, or if the trials really were repeated, add "
                    "a column that numbers them"
                )
                table.refuse(table.cells.columns[0], np.arange(len(table)) == again[0], reason)


def _refuse_long_rows(table: Table, column: str, who: np.ndarray, response: np.ndarray) -> None:
    """Numbers that restart in each block also repeat, but not with the same answer each time."""
    number, distinct = pd.factorize(table.cells[column])
    if len(distinct) < 3 or not all(re.search(r"\d", text) or not text for text in distinct):
        return
    trial = who * len(distinct) + number
    follows = np.r_[False, trial[1:] == trial[:-1]]
    agrees = np.r_[False, response[1:] == response[:-1]]
    in_runs = follows.sum() >= max(LEAST_ROWS, len(table) / 3) and agrees[follows].mean() > 0.95
    again = pd.Series(trial).duplicated().to_numpy()
    scattered = again.sum() >= max(LEAST_SCATTERED, len(table) / 3) and (
        np.array_equal(response, pd.Series(response).groupby(trial).transform("first"))
    )
    if in_runs or scattered:
        reason = (
            "is on several rows that share one answer, so a row seems to be an item and not a "
            "trial. Give each trial one row, with a column for each item"
        )
        table.refuse(column, follows if in_runs else again, reason)
