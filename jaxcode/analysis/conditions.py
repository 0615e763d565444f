"""A result's conditions, each with its trials and the parameter values that stand for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from jaxcode.data.options import difference
from jaxcode.data.trials import Trials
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
