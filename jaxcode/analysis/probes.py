"""Any output of a model, as one differentiable function of its coefficients."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from jaxcode.analysis.conditions import true_differences
from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import Estimates
from jaxcode.effects.predictors import By, Formulas
from jaxcode.errors import InputError, listing
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import place
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.traced import Traced
from jaxcode.models.model import as_model
from jaxcode.parameters import map_parameters
from jaxcode.results.predicting import Source, bind_typical
from jaxcode.results.result import Result
from jaxcode.tasks.task import AbstractTask, Curves, curve_label

Output = str | Callable[[AbstractTask], ArrayLike]
OF_TRIALS = ("predictions", "performance_ratio")


class Function(eqx.Module):
    """From estimates to a flat output. `stakes` are the true differences, times their counts."""

    model: Traced
    stakes: Float[Array, " trial"] | None
    output: Output = eqx.field(static=True)

    def __call__(self, estimates: Float[Array, " coefficient"]) -> Float[Array, " point"]:
        if self.output not in OF_TRIALS:
            return self.model.by_cell(self._of_task, estimates).ravel()
        means = self.model.means(estimates)
        if (stakes := self.stakes) is None:
            return means.ravel()
        first = means[:, 0]
        return (jnp.where(stakes > 0, first, 1 - first) @ abs(stakes) / abs(stakes).sum())[None]

    def _of_task(self, task: AbstractTask) -> Array:
        if callable(self.output):
            return jnp.ravel(self.output(task))
        return jnp.concatenate([y for _, y in _curves_named(task, self.output).values()])


def _curves_named(task: AbstractTask, output: str) -> Curves:
    curves = task.curves()
    if not (named := {k: c for k, c in sorted(curves.items()) if curve_label(k)[0] == output}):
        names = dict.fromkeys([*OF_TRIALS, *(curve_label(key)[0] for key in curves)])
        raise InputError(f"There is no output '{output}'. This model has {listing(names)}.")
    return named


class Probe(NamedTuple):
    """`points` labels the output's elements, and `centre` holds the source's own estimates."""

    function: Function
    bound: BoundModel
    centre: Estimates
    points: pd.DataFrame


def probe(
    source: Source,
    trials: Trials | None,
    output: Output,
    by: By,
    formulas: Formulas,
    with_fixed: bool,
) -> Probe:
    if trials is None and not isinstance(source, Result):
        if output in OF_TRIALS or formulas:
            raise InputError(f"The output '{output}' needs trials.")
        placeholder = Trials.from_frame(pd.DataFrame({"y": [0]}), ["y"], "y")
        bound = BoundModel(as_model(source).at_values(), placeholder)
        centre = bound.coefficients.own_values({})
    else:
        bound, centre = bind_typical(source, trials, by, formulas)
    if with_fixed:
        known = bound.coefficients.table.assign(estimate=centre)
        bound = dataclasses.replace(
            bound, task=map_parameters(lambda p: p.replace(free=True), bound.task)
        )
        centre = bound.coefficients.look_up(known, bound.coefficients.own_values({}))
    trials, cells, stakes = bound.trials, bound.coefficients.cells, None
    if output == "performance_ratio":
        trials.require("comparison", trials.layout.period)
        stakes = place(true_differences(bound.task, trials) * trials.weight)
    function = Function(Traced(bound, with_trials=output in OF_TRIALS), stakes, output)
    if output == "predictions":
        trial = np.repeat(np.arange(len(trials)), len(trials.layout.responses))
        points = pd.DataFrame({"condition": cells.condition[cells.of_trial[trial]], "x": trial})
    elif output == "performance_ratio":
        points = pd.DataFrame({"condition": [""], "x": [0]})
    else:
        points = _task_points(function, cells.condition, centre)
    return Probe(function, bound, centre, points)


def _axes(function: Function) -> dict[str, Array]:
    curves = _curves_named(function.model.task.task, str(function.output))
    return {key: x for key, (x, _) in curves.items()}


def _task_points(function: Function, conditions: np.ndarray, centre: Estimates) -> pd.DataFrame:
    if callable(function.output):
        size = jax.eval_shape(lambda x: function(x), centre).size
        axes = {"": np.arange(size // len(conditions))}
    else:
        axes = jax.device_get(compiled(_axes)(function))
    tables = [
        pd.DataFrame({"condition": curve_label(key, label)[1], "x": x})
        for label in conditions
        for key, x in axes.items()
    ]
    return pd.concat(tables, ignore_index=True)
