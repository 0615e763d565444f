"""Response times: their column, their unit, and the trials that a deadline cut short."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcode.data import strays
from jaxcode.data.layout import Layout
from jaxcode.data.table import Table
from jaxcode.errors import InputError

NO_ANSWER = -1.0
"""Stands for the choice of a trial that ran past the deadline. Its time is the deadline."""
SLOWEST_MEDIAN, FASTEST_MEDIAN = 30.0, 0.02
"""In seconds. Past these, the times are in another unit."""
OTHER_UNIT = 100.0
"""A time this many times above the median, or below it, is a slip or in another unit."""
Times = Float[np.ndarray, " trial"]
Rows = Bool[np.ndarray, " trial"]


class Timing(NamedTuple):
    """One second, the median response time and any deadline, all in the trials' unit."""

    second: float = 1.0
    typical: float = 0.7
    deadline: float | None = None


def choices_in(response: Float[np.ndarray, "trial 2"]) -> Float[np.ndarray, " trial"]:
    return np.where(response[:, 0] == NO_ANSWER, np.nan, response[:, 0])


def timing_of(response: Float[np.ndarray, "trial 2"], layout: Layout) -> Timing:
    times = response[response[:, 0] != NO_ANSWER, 1]
    typical = np.median(times) if times.size else usual_time(layout)
    return Timing(layout.second, float(typical), layout.deadline)


def usual_time(layout: Layout) -> float:
    """What stands in a design, which has no times."""
    return min(Timing().typical * layout.second, (layout.deadline or np.inf) / 2)


def read_response_times(table: Table, layout: Layout, answered: Rows) -> tuple[Times, Rows]:
    """NaN where a trial cannot be used, and which trials ran past the deadline."""
    column = table.column(layout.rt or "", "--rt")
    times = np.array(
        table.blanked(column, table.lacks_value(column, layout.missing)).numbers(column)
    )
    # With no answer, programs write a time of 0, a negative one or the deadline.
    times[~answered & (times <= 0)] = np.nan
    reason = (
        "is no response time. If it marks a missed trial, name it with --missing; otherwise leave "
        f"such rows out with --where '{column}>0'"
    )
    table.refuse(column, times <= 0, reason)
    given = np.where(answered, times, np.nan)
    if not np.isnan(given).all():
        _refuse_codes(table, column, given)
        _refuse_other_units(table, column, given, layout)
    if layout.deadline is None:
        return given, np.zeros(len(table), bool)
    # A key that was no answer, pressed well in time, says nothing about the deadline.
    late = np.isnan(times) | (times > np.where(answered, 1, 0.9) * layout.deadline)
    return np.where(late, layout.deadline, given), late


def _refuse_codes(table: Table, column: str, times: Times) -> None:
    for code in strays.codes_apart(times, [x for x in strays.likely_codes(times) if x > 98], False):
        reason = f"looks like a code for a missed trial. Name it with --missing {code:g}"
        table.refuse(column, times == code, reason)


def _refuse_other_units(table: Table, column: str, times: Times, layout: Layout) -> None:
    median, where = np.nanmedian(times), f"{table.source}: the times in column '{column}'"
    subject = table.find(layout.subject or "subject")
    medians = pd.Series(times).groupby(
        table.cells[subject].to_numpy() if subject else np.zeros(len(times))
    )
    own = medians.transform("median").to_numpy()
    far = np.abs(np.log(np.stack([times, own]) / median)) > np.log(OTHER_UNIT)
    reason = f"seems to be in another unit than most times, whose median is {median:g}. Convert it"
    table.refuse(column, far[1] | (far[0] & (far[0].mean() > strays.FEW)), reason)
    if median < FASTEST_MEDIAN * layout.second:
        unit = (
            "which does not suit --time-unit ms" if layout.second > 1 else "too short for seconds"
        )
        raise InputError(f"{where} have a median of {median:g}, {unit}.")
    if median > SLOWEST_MEDIAN * layout.second and layout.time_unit != "s":
        remedy = "Convert them" if layout.time_unit else "Give --time-unit ms, or --time-unit s"
        raise InputError(f"{where} have a median of {median:g}, which is very long. {remedy}.")
    if layout.deadline and not median < layout.deadline < 2 * OTHER_UNIT * median:
        raise InputError(
            f"{where} have a median of {median:g}, which does not suit --deadline "
            f"{layout.deadline:g}. Give the deadline in the times' unit."
        )
