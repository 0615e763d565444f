"""Trials on which one stimulus is reproduced or named."""

import dataclasses

import numpy as np
import pandas as pd

from jaxcode.data import bins
from jaxcode.data.columns import Reading, range_of, read_time
from jaxcode.data.layout import Layout
from jaxcode.data.stimuli import read_angles, read_stimuli, refuse_codes, unlisted
from jaxcode.data.table import Table
from jaxcode.errors import InputError

MARGIN = 0.05
MOST_WILD, WILD_SDS = 0.025, 4.0
"""A wild response lies this many sds of the errors beyond all but this share of the others."""


def read(table: Table, layout: Layout) -> Reading:
    if layout.errors:
        return _read_errors(table, layout)
    column = table.column(layout.stimulus or "stimulus", "--stimulus")
    if unlisted(table, [column], layout)[1] != [column]:
        raise InputError(
            f"{table.source}: column '{column}' holds lists, not one stimulus a trial."
        )
    (stimulus,) = read_stimuli(table, [column], layout)
    inputs = {"stimulus": stimulus, "time": read_time(table, layout)}
    shown, answers = ~np.isnan(stimulus), table.find(layout.response)
    low, high = range_of(stimulus, table, layout)
    if answers is None:
        response = stimulus
    elif layout.period:
        response = read_angles(table, answers, layout, stimulus)
    else:
        response = _responses(table, answers, stimulus, layout)
    log, tame = layout.scale == "log", shown.copy()
    if shown.any() and not layout.period:
        tame[shown] = ~_wild(stimulus[shown], response[shown], log)
    if answers is not None and tame.any():
        layout = _with_bins(layout, stimulus[tame], response[tame])
    if not layout.period and not layout.range:
        usual = response[tame].clip(*layout.ends or bins.NO_ENDS)
        low, high = widened(min(low, usual.min()), max(high, usual.max()), log)
    settled = dataclasses.replace(layout, range=(low, high))
    return Reading(inputs, response, settled, ~shown, "with no stimulus")


def _read_errors(table: Table, layout: Layout) -> Reading:
    """Every stimulus is taken to be 0, in the middle of the space."""
    zero, column = np.zeros(len(table)), table.find(layout.response)
    errors, half = zero, (layout.period or 0) / 2
    if column and layout.period:
        errors = read_angles(table, column, layout, zero)
    elif column:
        errors = table.numbers(column)
        refuse_codes(table, [column], errors[None], layout, zero)
        half = 2 * np.abs(errors[~_wild(zero, errors, False)]).max()
    if not (half or layout.range):
        raise InputError(f"{table.source}: no error shows the size of the space. Give --range.")
    layout = dataclasses.replace(layout, range=layout.range or (-half, half))
    inputs = {"stimulus": zero, "time": read_time(table, layout)}
    layout = _with_bins(layout, zero, errors) if column else layout
    return Reading(inputs, errors, layout, zero > 0, "with no stimulus")


def _wild(stimulus: np.ndarray, response: np.ndarray, log: bool) -> np.ndarray:
    """The space is part of the model, so a few slips of the hand must not stretch it."""
    stimulus, response = (np.log(x) if log else x for x in (stimulus, response))
    share = max(MOST_WILD, min(1 / len(response), 0.1))
    least, most = np.quantile(response, [share, 1 - share], method="nearest")
    low, high = min(least, stimulus.min()), max(most, stimulus.max())
    reach = max(WILD_SDS * bins.scatters(stimulus, response).max(), (high - low) / 4)
    return (response < low - reach) | (response > high + reach)


def _with_bins(layout: Layout, stimulus: np.ndarray, response: np.ndarray) -> Layout:
    if layout.resolution is None:
        layout = dataclasses.replace(layout, resolution=bins.find_resolution(stimulus, response))
    if layout.ends is not None or layout.period:
        return layout
    ends = bins.find_ends(response, layout.resolution or 0)
    return layout if ends == bins.NO_ENDS else dataclasses.replace(layout, ends=ends)


def widened(low: float, high: float, log: bool, share: float = MARGIN) -> tuple[float, float]:
    """People answer beyond the stimuli, and an observer's estimates crowd away from the ends."""
    if log:
        return low * (low / high) ** share, high * (high / low) ** share
    margin = share * (high - low)
    return max(low - margin, low / 2 if low > 0 else -np.inf), high + margin


def _responses(table: Table, column: str, stimulus: np.ndarray, layout: Layout) -> np.ndarray:
    response = table.numbers(column)
    hint = "; if it marks a missed trial, name it with --missing"
    if layout.scale == "log":
        least = (layout.resolution or 0) / 2
        table.refuse(column, response <= least, f"has no place on a log scale{hint}")
    refuse_codes(table, [column], response[None], layout, stimulus)
    if layout.range:
        far = np.abs(response - np.mean(layout.range)) > np.ptp(layout.range)
        reason = f"is far outside --range, which should cover the responses{hint}"
        table.refuse(column, far & (far.mean() > 2 * MOST_WILD), reason)
    if layout.ends is None:
        _refuse_unrelated_pile(table, column, stimulus, response)
    _refuse_other_unit(table, stimulus, response)
    _refuse_circular(table, stimulus, response)
    return response


def _refuse_unrelated_pile(
    table: Table, column: str, stimulus: np.ndarray, response: np.ndarray
) -> None:
    """A scale's end is reached from the stimuli nearest to it, and a code from any."""
    for side in (-1, 1):
        rank = pd.Series(side * stimulus).rank(pct=True).fillna(0.5).to_numpy()
        order = np.argsort(-side * response, kind="stable")
        pile = response == response[order[0]]
        rest = order[pile.sum() :]
        near = response[rest[: max(bins.ENOUGH, len(order) // 10)]]
        inward = rest[np.isin(response[rest], near)]
        if pile.sum() < max(bins.LEAST_PILE, len(order) / 50) or len(inward) < bins.ENOUGH:
            continue
        if rank[inward].mean() - rank[pile].mean() > 0.15 + 0.75 / np.sqrt(pile.sum()):
            reason = (
                "is the most extreme response, and is given whatever the stimulus, like a code for "
                "a missed trial. Name it with --missing, or if it is real, give the scale's --ends"
            )
            table.refuse(column, pile, reason)


def _refuse_other_unit(table: Table, stimulus: np.ndarray, response: np.ndarray) -> None:
    shown, answered = (np.nanquantile(np.abs(x), 0.75) for x in (stimulus, response))
    if len(response) >= bins.ENOUGH and max(shown, answered) > 30 * min(shown, answered) > 0:
        raise InputError(
            f"{table.source}: the stimuli are of the order of {shown:.3g}, and the responses of "
            f"{answered:.3g}. Convert them to one unit."
        )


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
