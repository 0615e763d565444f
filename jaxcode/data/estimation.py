"""Trials on which one stimulus is reproduced or named."""

import dataclasses

import numpy as np

from jaxcode.data.columns import Reading, range_of, read_angles, read_stimuli, read_time
from jaxcode.data.layout import Layout
from jaxcode.data.table import Table
from jaxcode.errors import InputError

MARGIN = 0.05
USUAL_CODES = (-9999, -999, -99, -1, 999, 9999)


def read(table: Table, layout: Layout) -> Reading:
    column = table.column(layout.stimulus or "stimulus", "--stimulus")
    stimulus, *others = read_stimuli(table, [column], layout)
    if others:
        raise InputError(
            f"{table.source}: column '{column}' holds lists, not one stimulus a trial."
        )
    inputs = {"stimulus": stimulus, "time": read_time(table, layout)}
    absent, answers = np.isnan(stimulus), table.find(layout.response)
    low, high = range_of(stimulus, table, layout)
    if answers is None:
        response = stimulus
    elif layout.period:
        response = read_angles(table, [answers], layout.period)[0]
    else:
        response = _responses(table, answers, stimulus, layout)
    if not layout.period and not layout.range:
        both = np.concatenate([stimulus, response])
        low, high = _widened(np.nanmin(both), np.nanmax(both), layout.scale == "log")
    settled = dataclasses.replace(layout, range=(low, high))
    return Reading(inputs, response, settled, absent, "with no stimulus")


def _widened(low: float, high: float, log: bool) -> tuple[float, float]:
    """People answer beyond the stimuli, and an observer's estimates crowd away from the ends."""
    if log:
        return low * (low / high) ** MARGIN, high * (high / low) ** MARGIN
    margin = MARGIN * (high - low)
    return max(low - margin, low / 2 if low > 0 else -np.inf), high + margin


def _responses(table: Table, column: str, stimulus: np.ndarray, layout: Layout) -> np.ndarray:
    response = table.numbers(column)
    hint = "; if it marks a missed trial, name it with --missing"
    if layout.scale == "log":
        least = (layout.resolution or 0) / 2
        table.refuse(column, response <= least, f"has no place on a log scale{hint}")
    coded = np.isin(response, USUAL_CODES)
    others = np.concatenate([stimulus, response[~coded]])
    low, high = np.nanmin(others), np.nanmax(others)
    stray = (np.abs(response - (low + high) / 2) > 1.5 * (high - low)) | (
        (response < 0) & (low >= 0) & (np.sum(response == -1) > 1 + 2 * np.sum(response == 0))
    )
    table.refuse(column, coded & stray, f"lies apart from every other value{hint}")
    if layout.range:
        far = np.abs(response - np.mean(layout.range)) > np.ptp(layout.range)
        table.refuse(column, far, f"is far outside --range, which should cover the responses{hint}")
    _refuse_circular(table, stimulus, response)
    return response


def _refuse_circular(table: Table, stimulus: np.ndarray, response: np.ndarray) -> None:
    if len(np.unique(stimulus)) < 5:
        return
    span = np.nanmax(stimulus) - np.nanmin(stimulus)
    error = np.abs(response - stimulus) / span
    # Guesses fall halfway across far more often than all the way across. Wrapped errors do not.
    across, halfway = np.sum((error > 0.8) & (error < 1.2)), np.sum((error > 0.4) & (error < 0.7))
    if across > halfway + 2 * np.sqrt(across + halfway):
        raise InputError(
            f"{table.source}: {across:,} errors cluster at ± the whole range of {span:g}, as they "
            "do when the stimuli are circular. Give the period with --period."
        )
