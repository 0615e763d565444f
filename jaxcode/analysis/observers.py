"""An exact observer's information, bias, variability and thresholds."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from jaxcode.analysis.conditions import conditions_of
from jaxcode.errors import InputError
from jaxcode.execution.compiling import compiled
from jaxcode.likelihood import grids
from jaxcode.models.model import as_model
from jaxcode.observers.curves import POINTS, bias_and_variability, profile
from jaxcode.observers.exact import Observer
from jaxcode.observers.spaces import Values
from jaxcode.results.predicting import Source
from jaxcode.results.result import Result
from jaxcode.tasks.task import Batching

LEAST_GRID = 256
STABLE = 2e-5
"""The change, as a share of the space, below which a finer grid counts as the same."""


def observers_of(task: Any) -> list[Observer]:
    return [task.observer] if hasattr(task, "observer") else list(getattr(task, "observers", ()))


def observer_profile(
    source: Source, x: Any = None, time: float | None = None, success: float = 0.75
) -> pd.DataFrame:
    """An exact observer's information, bias, variability and thresholds.

    Args:
        source: A result, or a model at its own values.
        x: The stimuli. By default an even grid over the space.
        time: The exposure. By default the longest.
        success: The rate of right answers at a threshold.

    Returns:
        A row for each condition and stimulus. Bias is split into attraction and repulsion, with the
        small-noise formulas beside it.

    Example:
        >>> profile = jc.analysis.observer_profile(jc.models.flat((0, 100, "linear")), x=[20, 50])
    """
    if isinstance(source, Result):
        tasks = [(label, task) for label, task, _ in conditions_of(source, source.trials)]
    else:
        tasks = [("", as_model(source).at_values())]
    tables = []
    for label, task in tasks:
        if not (observers := observers_of(task)):
            raise InputError("This analysis needs a model with an exact observer.")
        places = getattr(task, "options", ("",))
        for place, observer in zip(places, observers, strict=True):
            # With the same labels, the options' observers share a program.
            observer = jax.tree.structure(observers[0]).unflatten(jax.tree.leaves(observer))
            for context, own in observer.in_each_context():
                table = _profile(own, x, max(own.times) if time is None else time, success)
                table.insert(0, "condition", ", ".join(filter(None, [label, place, context])))
                tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _profile(observer: Observer, x: Any, time: float, success: float) -> pd.DataFrame:
    space = observer.space
    everywhere: Any = (np.arange(POINTS) + 0.5) / POINTS
    x = np.asarray(space.from_unit(everywhere) if x is None else np.ravel(x), float)
    precision, _ = compiled(Observer.precision, 0)(observer, float(time))

    def run(program: Callable, observer: Observer, *rest: float) -> Any:
        milliseconds = 10 * Batching.tabulated(observer.encoding.grid).milliseconds(len(x))
        return jax.device_get(compiled(program, milliseconds)(observer, precision, x, *rest))

    def agree(coarse: Observer, fine: Observer) -> bool:
        table = run(profile, fine, success)
        change = np.subtract(run(_moments, coarse), [table["bias"], table["variability"]])
        return (np.fmax(*np.abs(change)) < STABLE * np.asarray(space.stretch(x))).all()

    # A coarser grid would seldom pass, and each that is tried costs a compilation.
    factor = max(1, LEAST_GRID / (encoding := observer.encoding).grid)
    encoding = dataclasses.replace(encoding, most_even=factor * encoding.most_even)
    first = dataclasses.replace(observer, encoding=encoding).refined(factor)
    settled = grids.require_settled(first, Observer.refined, agree).refined()
    return pd.DataFrame({"x": x} | run(profile, settled, success))


def _moments(observer: Observer, precision: ArrayLike, x: Values) -> tuple[Values, Values]:
    """All that is needed of the coarser grid, and much quicker to compile than its profile."""
    return bias_and_variability(observer.decode(precision), x)
