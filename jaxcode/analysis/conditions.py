"""A result's conditions, each with its trials and the parameter values that stand for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from jaxcode.data.options import difference
from jaxcode.data.trials import Trials, join_labels
from jaxcode.effects.columns import belongs_to_options, sources
from jaxcode.results.predicting import bind_typical
from jaxcode.results.result import Result


def conditions_of(result: Result, trials: Trials) -> Iterator[tuple[str, Any, Trials]]:
    """Each condition's label, its task at the typical values, and its trials."""
    bound, estimates = bind_typical(result, trials)
    cells = bound.coefficients.cells
    for cell, label in enumerate(cells.condition):
        yield label, bound.task_in(cell, estimates), trials[cells.of_trial == cell]


def condition_labels(result: Result, trials: Trials) -> Shaped[np.ndarray, " trial"]:
    cells = bind_typical(result, trials)[0].coefficients.cells
    return cells.condition[cells.of_trial]


def true_differences(task: Any, trials: Trials) -> Float[np.ndarray, " trial"]:
    """Of the means, or of the sums if that is what the model compares."""
    return difference(trials.inputs, task.decision.sums, trials.layout.period)


def binned(x: Float[np.ndarray, " trial"], count: int) -> Float[np.ndarray, " trial"]:
    """Each value, or if there are many, the mean of its bin among bins of equal counts."""
    if len(np.unique(x.round(9))) <= count:
        return x.round(9)
    bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    return pd.Series(x).groupby(bins).transform("mean").to_numpy()


def option_conditions(result: Result) -> dict[str, str]:
    """Where only the options' own levels split a model: each option's label, in each condition."""
    trials, predictors = result.trials, result.predictors
    columns = {name: sources(trials, name, "--by") for name in predictors.columns}
    if predictors.formulas or not all(columns.values()) or not belongs_to_options(trials, columns):
        return {}
    cells, labels = bind_typical(result, trials)[0].coefficients.cells, {}
    for number, option in enumerate(trials.option_names):
        own = {name: cells.labels[each[number % len(each)]] for name, each in columns.items()}
        labels |= dict(
            zip(cells.condition + f", {option}", join_labels(own, len(cells)), strict=True)
        )
    return labels
