"""A result's conditions, each with its trials and the parameter values that stand for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.data.options import difference
from jaxcode.data.trials import Trials
from jaxcode.inference.levels import By, Levels, find_levels
from jaxcode.inference.predicting import Source, bind
from jaxcode.inference.results import Result
from jaxcode.parameters import split_slots, with_values
from jaxcode.tasks.task import AbstractTask


def typical(
    source: Source, trials: Trials, by: By = None
) -> tuple[AbstractTask, Levels, Float[np.ndarray, "cell slot"]]:
    """A pooled fit's values, a posterior's group means, or the median of subjects' own fits."""
    if not isinstance(source, Result):
        task, levels, values = bind(source, trials, by=by)
        return task, levels, values[0]
    levels = find_levels(source.task, trials, source.splits, per_subject=False)
    return source.task, levels, levels.values_from(source.typical.assign(subject=""))


def conditions_of(source: Source, trials: Trials) -> Iterator[tuple[str, Any, Trials]]:
    """Each condition's label, its task at the typical values, and its trials."""
    task, levels, values = typical(source, trials)
    for cell, label in enumerate(levels.cells["condition"]):
        own: Any = values[cell]
        yield label, with_values(task, split_slots(task, own)), trials[levels.cell_of_trial == cell]


def condition_labels(result: Result, trials: Trials) -> np.ndarray:
    return find_levels(result.task, trials, result.splits, per_subject=False).condition_of_trial


def true_differences(task: Any, trials: Trials) -> Float[np.ndarray, " trial"]:
    """Of the means, or of the sums if that is what the model compares."""
    return difference(trials.inputs, task.decision.sums, trials.layout.period)


def binned(x: Float[np.ndarray, " trial"], count: int) -> Float[np.ndarray, " trial"]:
    """Each value, or if there are many, the mean of its bin among bins of equal counts."""
    if len(np.unique(x.round(9))) <= count:
        return x.round(9)
    bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    return pd.Series(x).groupby(bins).transform("mean").to_numpy()
