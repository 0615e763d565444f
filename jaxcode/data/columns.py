"""What each task's reader returns, and the kinds of column that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcode.data import strays
from jaxcode.data.layout import Layout
from jaxcode.data.sources import MOST_TRIALS
from jaxcode.data.table import Table, code_of, natural_order
from jaxcode.errors import InputError, listing

LONGEST_SECONDS, SHORTEST_MILLISECONDS = 60, 5
"""Past these, a file's longest time is likely to be in the other unit."""


class Reading(NamedTuple):
    """`layout` has whatever the data settled, so that other files are read alike."""

    inputs: dict[str, np.ndarray]
    response: Float[np.ndarray, " trial"]
    layout: Layout
    unusable: Bool[np.ndarray, " trial"]
    why_unusable: str
    codes: tuple[str, ...] = ()


def read_time(
    table: Table, layout: Layout, column: str | None = None
) -> Float[np.ndarray, " trial"]:
    if layout.time is None:
        return np.ones(len(table))
    column = column or table.column(layout.time, "--time")
    time = read_times(table, column, layout)
    table.refuse(column, time < 0, "is a negative time")
    return time


def read_times(table: Table, column: str, layout: Layout) -> Float[np.ndarray, " trial"]:
    """NaN where a code of --missing stands. A trace's times may be negative."""
    time = np.array(table.required(column))
    declared = strays.as_numbers(layout.missing)
    negative = [code for code in declared if code < 0 and layout.task != "trace"]
    time[np.isin(time, negative + strays.codes_apart(time, declared, False))] = np.nan
    for code in strays.codes_apart(time, [x for x in strays.likely_codes(time) if x > 98], False):
        reason = f"looks like a code for a missing value. Name it with --missing {code:g}"
        table.refuse(column, time == code, reason)
    if layout.time_unit == "ms" and np.nanmax(time) < SHORTEST_MILLISECONDS:
        raise InputError(
            f"{table.source}: the times in column '{column}' reach only {np.nanmax(time):g}, which "
            "does not suit --time-unit ms."
        )
    if layout.time_unit is None:
        # The dynamics of a search have defaults in seconds. Other models follow the data's unit.
        searching = layout.task in ("search", "trace")
        longest = LONGEST_SECONDS if searching else 100 * np.nanmedian(time) or np.inf
        reason = (
            f"is long {'for seconds' if searching else 'beside the other times'}. Correct it, or "
            "give the times' unit with --time-unit ms or --time-unit s"
        )
        table.refuse(column, time > longest, reason)
    return time


def range_of(stimuli: np.ndarray, table: Table, layout: Layout) -> tuple[float, float]:
    if layout.period:
        low = layout.range[0] if layout.range else 0.0
        return low, low + layout.period
    if layout.range:
        return layout.range
    shown = stimuli[~np.isnan(stimuli)]
    if not shown.size:
        raise InputError(f"{table.source} has no usable trial: stimuli are missing from every row.")
    if shown.min() == shown.max():
        raise InputError(f"{table.source}: every stimulus is {shown[0]:g}. Give --range.")
    return float(shown.min()), float(shown.max())


def read_either(
    table: Table,
    columns: Sequence[str],
    first: str | None,
    option: str,
    declared: Sequence[str] = (),
) -> tuple[Bool[np.ndarray, "column trial"], str]:
    """Where columns of two codes hold the `first`, and how the other code is spelt."""
    codes = np.stack([table.codes(column, declared) for column in columns])
    counts = pd.Series(codes[codes != ""]).value_counts()
    others = [code for code in counts.index if code != code_of(first)]
    if first is None or (len(others) > 1 and len(others) == len(counts)):
        raise InputError(
            f"{table.source}, column '{columns[0]}' holds {listing(natural_order(counts.index))}. "
            f"Say which means the first option with {option}."
        )
    for column, held in zip(columns, codes, strict=True):
        reason = (
            f"is a third code beside {listing([first, *others[:1]])}; correct it, or if it marks "
            "a missed trial, name it with --missing"
        )
        table.refuse(column, pd.Series(held).isin(others[1:]).to_numpy(), reason)
    text = table.cells[list(columns)].to_numpy().T
    return codes == code_of(first), text[codes == others[0]][0] if others else f"not {first}"


def read_counts(
    table: Table, layout: Layout
) -> tuple[Float[np.ndarray, " trial"], Float[np.ndarray, " trial"]]:
    """Each row's share of 'first' answers, and its number of trials."""
    column = table.column(layout.out_of or "", "--out-of")
    out_of = table.required(column)
    table.refuse(column, (out_of % 1 != 0) | (out_of < 1), "is no whole number of trials")
    reason = f"brings the trials past the limit of {MOST_TRIALS:,}"
    table.refuse(column, np.cumsum(out_of) > MOST_TRIALS, reason)
    if not (response := table.find(layout.response)):
        return np.zeros(len(table)), out_of
    if layout.first is not None:
        raise InputError(
            "With --out-of the response counts the first option's answers. Drop --first."
        )
    count = table.required(response)
    reason = f"is no whole count from 0 to the row's '{column}'"
    table.refuse(response, (count % 1 != 0) | (count < 0) | (count > out_of), reason)
    return count / out_of, out_of


def read_subjects(table: Table, layout: Layout) -> np.ndarray:
    column = table.column(layout.subject, "--subject") if layout.subject else table.find("subject")
    subjects = table.subjects(column) if column else np.full(len(table), "1", object)
    if layout.between:
        between = table.column(layout.between, "--between")
        groups = pd.Series(table.labels(between))
        moved = (groups != groups.groupby(subjects).transform("first")).to_numpy()
        table.refuse(between, moved, "is this subject's second group; give two people two names")
    return subjects
