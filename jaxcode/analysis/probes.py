"""Any output of a model, as one differentiable function of its parameters' levels."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxcode.analysis.conditions import true_differences, typical
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError, listing
from jaxcode.inference.blocks import map_blocks, pack
from jaxcode.inference.density import Density
from jaxcode.inference.levels import By, Levels, find_levels, resolve_splits
from jaxcode.inference.predicting import Source, trials_of
from jaxcode.inference.results import Result
from jaxcode.models.model import as_model
from jaxcode.parameters import map_parameters
from jaxcode.tasks.task import AbstractTask, curve_label

Output = str | Callable[[Any], Any]
OF_TRIALS = ("predictions", "performance_ratio")


class Function(eqx.Module):
    """From the levels' natural values to a flat output. It is NaN where a solve fails."""

    density: Density
    index: Array
    base: Array
    data: Any
    output: Output = eqx.field(static=True)

    def __call__(self, levels: Float[Array, " level"]) -> Float[Array, " point"]:
        values = jnp.where(self.index >= 0, levels[self.index], self.base)
        if self.output not in OF_TRIALS:
            return jax.vmap(lambda own: self._of_task(self.density.at(own)))(values).ravel()
        features, cell, place, size, gap = self.data

        def mean(block: tuple[Array, Any]) -> Array:
            responses, status = self.density.respond(*block)
            return jnp.where(status == 0, responses.mean, jnp.nan)

        means = map_blocks(mean, (values[cell], features), len(size), self.density.task).ravel()[
            place
        ]
        if gap is None:
            return means
        return (jnp.where(gap > 0, means, 1 - means) @ jnp.abs(gap) / jnp.abs(gap).sum())[None]

    def _of_task(self, task: AbstractTask) -> Array:
        if callable(self.output):
            return jnp.ravel(self.output(task))
        return jnp.concatenate([y for _, y in _curves_named(task, self.output).values()])


def _curves_named(task: AbstractTask, output: str) -> dict[str, Any]:
    curves = task.curves()
    if not (own := {key: c for key, c in sorted(curves.items()) if curve_label(key)[0] == output}):
        names = dict.fromkeys([*OF_TRIALS, *(curve_label(key)[0] for key in curves)])
        raise InputError(f"There is no output '{output}'. This model has {listing(names)}.")
    return own


@dataclasses.dataclass(frozen=True)
class Probe:
    """`points` labels the output's elements, and `centre` holds the levels' own values."""

    function: Function
    levels: Levels
    centre: Float[np.ndarray, " level"]
    points: pd.DataFrame


def probe(source: Source, trials: Trials | None, output: Output, by: By, with_fixed: bool) -> Probe:
    if trials is None and not isinstance(source, Result):
        if output in OF_TRIALS:
            raise InputError(f"The output '{output}' needs trials.")
        task, trials = (
            as_model(source).at_values(),
            Trials.from_frame(pd.DataFrame({"y": [0]}), ["y"], "y"),
        )
        values = find_levels(task, trials, {}, False).base[None]
    else:
        trials = trials_of(source, trials)
        task, _, values = typical(source, trials, by)
    splits = source.splits if isinstance(source, Result) else resolve_splits(task, trials, by)
    if with_fixed:
        task = map_parameters(lambda parameter: parameter.replace(free=True), task)
    levels = find_levels(task, trials, splits, per_subject=False)
    data, points = (
        _trial_data(task, trials, levels, output) if output in OF_TRIALS else (None, None)
    )
    function = Function(
        Density(task), jnp.asarray(levels.index), jnp.asarray(levels.base), data, output
    )
    centre = levels.gather(values)
    if points is None:
        points = _task_points(function, levels, centre)
    return Probe(function, levels, centre, points)


def _trial_data(
    task: AbstractTask, trials: Trials, levels: Levels, output: Output
) -> tuple[Any, Any]:
    blocks, gap = pack(task, trials, levels.cell_of_trial), None
    points = pd.DataFrame({"condition": levels.condition_of_trial, "x": np.arange(len(trials))})
    if output == "performance_ratio":
        trials.require("comparison", trials.layout.period)
        gap = true_differences(task, trials)
        points = pd.DataFrame({"condition": [""], "x": [0]})
    return jax.device_put(
        (blocks.features, blocks.cell, blocks.place, blocks.response[0], gap)
    ), points


@jax.jit
def _axes(function: Function) -> dict[str, Array]:
    return {
        k: x for k, (x, _) in _curves_named(function.density.task, str(function.output)).items()
    }


def _task_points(function: Function, levels: Levels, centre: np.ndarray) -> pd.DataFrame:
    conditions, output = levels.cells["condition"], function.output
    if callable(output):
        axes = {
            "": np.arange(jax.eval_shape(lambda x: function(x), centre).size // len(conditions))
        }
    else:
        axes = jax.device_get(_axes(function))
    tables = [
        pd.DataFrame({"condition": curve_label(key, label)[1], "x": x})
        for label in conditions
        for key, x in axes.items()
    ]
    return pd.concat(tables, ignore_index=True)
