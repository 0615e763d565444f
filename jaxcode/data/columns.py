"""What each task's reader returns, and the kinds of column that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcode.data.layout import Layout
from jaxcode.data.table import Table, code_of, natural_order
from jaxcode.errors import InputError, listing

MOST_ITEMS = 256


class Reading(NamedTuple):
    """`layout` has whatever the data settled, so that other files are read alike."""

    inputs: dict[str, np.ndarray]
    response: Float[np.ndarray, " trial"]
    layout: Layout
    unusable: Bool[np.ndarray, " trial"]
    why_unusable: str
    codes: tuple[str, ...] = ()


def read_stimuli(
    table: Table, columns: Sequence[str], layout: Layout
) -> Float[np.ndarray, "item trial"]:
    table, columns = _unlisted(table, columns)
    if len(columns) > MOST_ITEMS:
        raise InputError(f"{table.source}: {len(columns)} items is above the limit, {MOST_ITEMS}.")
    if layout.period:
        return read_angles(table, columns, layout.period)
    stimuli = np.stack([table.within(c, *(layout.range or (-np.inf, np.inf))) for c in columns])
    for column, own in zip(columns, stimuli, strict=True):
        table.refuse(column, (own <= 0) & (layout.scale == "log"), "has no place on a log scale")
    return stimuli


def _unlisted(table: Table, columns: Sequence[str]) -> tuple[Table, Sequence[str]]:
    """A single column whose cells are lists becomes a column for each place in them."""
    if len(columns) > 1 or not table.cells[columns[0]].str.contains(r"[\[(;|]|, ").any():
        return table, columns
    bare = table.cells[columns[0]].str.replace(r"^(c?\(|\[)\s*|[\s,]*[\])]$", "", regex=True)
    places = bare.str.split(r"\s*[,;|]\s*|\s+", n=MOST_ITEMS, regex=True, expand=True).fillna("")
    names = [f"{columns[0]}, item {number + 1}" for number in places]
    return Table(places.set_axis(names, axis="columns")), names


def read_angles(table: Table, columns: Sequence[str], period: float) -> np.ndarray:
    angles = np.stack([table.numbers(column) for column in columns])
    for column, own in zip(columns, angles, strict=True):
        reason = f"is more than two turns from 0 at a --period of {period:g}"
        table.refuse(column, np.abs(own) > 2.001 * period, reason)
    known = angles[~np.isnan(angles)]
    if period >= 90 and len(np.unique(known)) > 20 and np.abs(known).max() < 6.3:
        raise InputError(
            f"{table.source}: column '{columns[0]}' looks like radians, but --period is {period:g}."
        )
    return angles


def read_time(
    table: Table, layout: Layout, column: str | None = None
) -> Float[np.ndarray, " trial"]:
    if layout.time is None:
        return np.ones(len(table))
    column = column or table.column(layout.time, "--time")
    time = table.required(column)
    table.refuse(column, time < 0, "is a negative time")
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
