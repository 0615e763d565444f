"""What each task's reader returns, and the kinds of column that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcode.data import strays
from jaxcode.data.layout import Layout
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
    time = table.required(column)
    table.refuse(column, time < 0, "is a negative time")
    return checked_times(table, column, time, layout)


def checked_times(
    table: Table, column: str, time: Float[np.ndarray, " trial"], layout: Layout
) -> Float[np.ndarray, " trial"]:
    # Exposures may span a wide range by design, so only a leap of a hundredfold is a stray.
    stray = strays.far_from_the_rest(time, log=False) & (time > 100 * np.median(np.abs(time)))
    reason = "lies far from the other times. Correct it, or leave it out with --where"
    table.refuse(column, stray, reason)
    if layout.time_unit == "ms" and time.max() < SHORTEST_MILLISECONDS:
        raise InputError(
            f"{table.source}: the times in column '{column}' reach only {time.max():g}, which "
            "does not suit --time-unit ms."
        )
    # Only the dynamics of a search have defaults in seconds.
    if layout.time_unit is None and layout.task in ("search", "trace"):
        reason = "is long for seconds. Give the times' unit with --time-unit ms or --time-unit s"
        table.refuse(column, time > LONGEST_SECONDS, reason)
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


def read_subjects(table: Table, layout: Layout) -> np.ndarray:
    column = table.column(layout.subject, "--subject") if layout.subject else table.find("subject")
    subjects = table.subjects(column) if column else np.full(len(table), "1", object)
    if layout.between:
        between = table.column(layout.between, "--between")
        groups = pd.Series(table.labels(between))
        moved = (groups != groups.groupby(subjects).transform("first")).to_numpy()
        table.refuse(between, moved, "is this subject's second group; give two people two names")
    return subjects
