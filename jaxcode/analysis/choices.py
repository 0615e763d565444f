"""The paper's analyses of choices, observed and predicted."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from jaxcode.analysis.conditions import (
    binned,
    condition_labels,
    conditions_of,
    true_differences,
)
from jaxcode.analysis.encodings import moments
from jaxcode.likelihood.bound import BoundModel
from jaxcode.results.predicting import predict
from jaxcode.results.result import Result

CLOSE_CALLS = (5 / 90, 15 / 90)
"""The paper's differences of 5 to 15, as shares of its range."""


def _choices(result: Result) -> pd.DataFrame:
    trials = result.trials.answered
    return pd.DataFrame(
        {
            "condition": condition_labels(result, trials),
            "difference": true_differences(result.task, trials),
            "observed": trials.choices,
            "predicted": predict(result, trials)["predicted"],
        }
    )


def _averaged(frame: pd.DataFrame, x: str, bins: int) -> pd.DataFrame:
    frame = frame.assign(
        **{x: frame.groupby("condition")[x].transform(lambda v: binned(v.to_numpy(), bins))}
    )
    groups = frame.groupby(["condition", x])
    return groups.mean().assign(se=groups["observed"].sem(), trials=groups.size()).reset_index()


def choice_curve(result: Result, bins: int = 15) -> pd.DataFrame:
    """P(first option) against the difference of the averages.

    Args:
        result: A fit or a posterior of a small-noise comparison model.
        bins: The number of points, each with as many trials.

    Returns:
        By condition, the `observed` and `predicted` shares.

    Example:
        >>> curve = jc.analysis.choice_curve(fit, bins=9)
    """
    return _averaged(_choices(result), "difference", bins)


def decision_weights(result: Result, bins: int = 12) -> pd.DataFrame:
    """|P(first | x is among its items) - ½|, for each stimulus x.

    Args:
        result: A fit or a posterior of a small-noise comparison model.
        bins: The number of points.

    Returns:
        By condition: `observed`, `predicted`, `ideal` and, for options of one size, the paper's
        `approximation`.

    Example:
        >>> weights = jc.analysis.decision_weights(fit)
    """
    trials, choices = result.trials.answered, _choices(result)
    side, sizes = trials.inputs["side"], [(trials.inputs["side"] == s).sum(0) for s in (1, -1)]
    place, trial = np.nonzero(side > 0)
    frame = choices.assign(ideal=(np.sign(choices.pop("difference")) + 1) / 2).iloc[trial]
    frame = frame.assign(x=trials.inputs["items"][place, trial])
    table = _averaged(frame, "x", bins).assign(approximation=np.nan)
    if np.ptp(sizes) == 0:
        items = 2 * sizes[0][0]
        for label, task, own in conditions_of(result, trials):
            rows = table["condition"] == label
            mean, variance = moments(task, own.stimuli)[:2]
            spread = np.sqrt(items * variance.mean() + (items - 1) * mean.var())
            lead = moments(task, table["x"][rows].to_numpy()).mean - mean.mean()
            table.loc[rows, "approximation"] = ndtr(lead / spread)
    columns = ["observed", "predicted", "ideal", "approximation"]
    return table.assign(**(table[columns] - 0.5).abs())


def performance_ratio(first: np.ndarray, gap: np.ndarray) -> tuple[float, float]:
    """The share of the available difference that is won, and its sd over such experiments."""
    correct, stake = np.where(gap > 0, first, 1 - first), np.abs(gap)
    ratio = correct @ stake / stake.sum()
    variance = stake**2 @ (correct * (1 - correct) + (correct - ratio) ** 2)
    return float(ratio), float(np.sqrt(variance) / stake.sum())


def performance_ratios(result: Result) -> pd.DataFrame:
    """The share of the available difference that choices win.

    Args:
        result: A fit or a posterior of a small-noise comparison model.

    Returns:
        The `ratio` and its `sd` for the subjects, and for every encoding in every condition.

    Example:
        >>> ratios = jc.analysis.performance_ratios(fit)
    """
    trials = result.trials.answered
    labels, tasks, _ = zip(*conditions_of(result, trials), strict=True)
    gap, label_of_trial = true_differences(result.task, trials), condition_labels(result, trials)
    bound, rows = BoundModel(result.task, trials.grouped_by()), []
    values = [BoundModel(task, bound.trials).coefficients.own_values({}) for task in tasks]
    means = [mean.reshape(len(trials), -1)[:, 0] for mean, _ in bound.predictions(np.array(values))]
    for condition in labels:
        own = label_of_trial == condition
        names = ["subjects", *(f"{label} encoding".strip() for label in labels)]
        for name, first in zip(names, [trials.choices, *means], strict=True):
            rows.append((condition, name, *performance_ratio(first[own], gap[own])))
    return pd.DataFrame(rows, columns=["condition", "chooser", "ratio", "sd"])


def magnitude_effect(result: Result, bins: int = 6) -> pd.DataFrame:
    """Among close calls, P(correct) against the mean of all the items.

    Args:
        result: A fit or a posterior of a small-noise comparison model.
        bins: The number of points.

    Returns:
        By condition, the `observed` and `predicted` accuracy.

    Example:
        >>> effect = jc.analysis.magnitude_effect(fit)
    """
    trials, choices = result.trials.answered, _choices(result)
    shown, gap = trials.inputs["side"] != 0, choices.pop("difference")
    for column in ("observed", "predicted"):
        choices[column] = np.where(gap > 0, choices[column], 1 - choices[column])
    choices["magnitude"] = (trials.inputs["items"] * shown).sum(0) / shown.sum(0)
    close = (gap.abs() / np.ptp(trials.range)).between(*CLOSE_CALLS)
    return _averaged(choices[close], "magnitude", bins)
