"""Summaries of response times. Where neither option is the larger, the first counts as right."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.analysis.conditions import binned
from jaxcode.analysis.summaries import Check, Responses, Summary
from jaxcode.data.timing import NO_ANSWER
from jaxcode.data.trials import Trials

QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
LEAST_ANSWERS, BINS, MOST_TIMES = 10, 20, 0.995
"""A quantile needs so many answers. A histogram has so many bins, over this share of the times."""


def time_summaries(
    trials: Trials, conditions: np.ndarray, evidence: Float[np.ndarray, " trial"], axis: str
) -> Iterator[Summary]:
    """`evidence` is what speaks for the first answer, and its size the trial's ease."""
    ease, axis = binned(np.abs(evidence), 6), f"absolute {axis.partition(' of the ')[0]}"
    longest = np.quantile(trials.response[:, 1], MOST_TIMES)

    def times(responses: Responses, right: bool | None = None) -> Float[np.ndarray, " trial"]:
        first, time = responses.T
        wanted = True if right is None else ((first == 1) == (evidence >= 0)) == right
        return np.where((first != NO_ANSWER) & wanted, time, np.nan)

    # One long pause would otherwise decide its bin's mean.
    mean = Check("mean time", axis, ease, lambda responses: times(responses).clip(max=longest))
    yield mean.summary(conditions, trials.weight)
    if np.isnan(trials.choices).any():
        missed = Check("share missed", axis, ease, lambda responses: np.isnan(times(responses)) * 1)
        yield missed.summary(conditions, trials.weight)
    kinds = {
        f"{name} answers": lambda responses, right=right: times(responses, right)
        for name, right in (("right", True), ("wrong", False))
    }
    for name, value in kinds.items():
        yield _quantiles(Check(f"time of {name}", axis, ease, value), conditions, trials)
    for name, value in kinds.items():
        yield _histogram(Check(f"density of {name}", "time", 0 * ease, value), conditions, longest)


def _quantiles(check: Check, conditions: np.ndarray, trials: Trials) -> Summary:
    points, group = check.groups(conditions)
    enough = np.bincount(group, ~np.isnan(check.value(trials.response))) >= LEAST_ANSWERS

    def quantiles(responses: Responses) -> np.ndarray:
        values = pd.Series(check.value(responses)).groupby(group).quantile(QUANTILES)
        return values.to_numpy().reshape(len(points), -1)[enough].T.ravel()

    named = [points[enough].assign(check=f"{check.name}, {q:.0%} quantile") for q in QUANTILES]
    return Summary(pd.concat(named), quantiles)


def _histogram(check: Check, conditions: np.ndarray, longest: float) -> Summary:
    (points, group), step = check.groups(conditions), longest / BINS

    def densities(responses: Responses) -> np.ndarray:
        times = check.value(responses)
        inside = times < longest
        cells = group[inside] * BINS + (times[inside] / longest * BINS).astype(int)
        counts = np.bincount(cells, minlength=len(points) * BINS)
        return counts / np.repeat(np.bincount(group), BINS) / step

    middles = np.tile(step * (np.arange(BINS) + 0.5), len(points))
    return Summary(points.loc[points.index.repeat(BINS)].assign(x=middles), densities)
