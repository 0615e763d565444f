"""Predictions and simulated responses, from a result or from a model's own values."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcode.data.trials import Trials, require_trials
from jaxcode.errors import InputError
from jaxcode.inference.blocks import map_blocks, pack
from jaxcode.inference.density import Density
from jaxcode.inference.levels import By, Levels, find_levels, resolve_splits
from jaxcode.inference.results import Result
from jaxcode.inference.search import MOST_REFINEMENTS
from jaxcode.models.model import Model, as_model
from jaxcode.numerics.status import Status
from jaxcode.tasks.task import AbstractTask

Source = Result | Model | AbstractTask
DRAWS = 200
SETS_A_SOLVE = 20
GRID_ERROR = 0.005


def bind(
    source: Source,
    trials: Trials,
    draws: int = 1,
    parameters: pd.DataFrame | None = None,
    by: By = None,
) -> tuple[AbstractTask, Levels, Float[np.ndarray, "draw cell slot"]]:
    """A source's task, and its parameter values for each cell of these trials."""
    if isinstance(source, Result):
        return source.task, *source.values_for(trials, draws)
    model = as_model(source)
    task = model.at_values() if parameters is None else model.fitted or model.task
    if parameters is None:
        levels = find_levels(task, trials, resolve_splits(task, trials, by), False)
        values = np.tile(levels.base, (1, len(levels.cells), 1))
    else:
        table = pd.DataFrame({"subject": "", "condition": "", **parameters})
        table = table.astype({"subject": str, "condition": str})
        per_subject = bool((table["subject"] != "").any())
        levels = find_levels(task, trials, resolve_splits(task, trials, by), per_subject)
        values = levels.values_from(table)[None]
    return _fine_enough(task, trials, levels, values), levels, values


def _fine_enough(task: AbstractTask, trials: Trials, levels: Levels, values: Any) -> AbstractTask:
    """A fit has checked its grid. A model that was never fitted does so here."""
    if task.refined() is None:
        return task
    return settle(
        task,
        lambda task: next(evaluate(task, trials, levels, values))[1],
        lambda fine, coarse: np.allclose(fine, coarse, rtol=GRID_ERROR / 10, atol=GRID_ERROR),
    )[0]


def settle(part: Any, compute: Callable, agree: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Double a task's or an observer's grid until what is computed from it stays the same."""
    coarse = compute(part)
    for _ in range(MOST_REFINEMENTS + 1):
        fine = compute(part := part.refined())
        if agree(fine, coarse):
            return part, fine
        coarse = fine
    raise InputError("The model's values still move when the finest allowed grid is doubled.")


def predict(source: Source, trials: Trials | None = None, draws: int = DRAWS) -> pd.DataFrame:
    """Each trial's mean response, which for a choice is a probability, and its log-likelihood.

    A posterior's predictions average over `draws` of its draws.
    """
    trials = trials_of(source, trials)
    task, levels, values = bind(source, trials, draws)
    total = np.full(len(trials), -np.inf)

    def means() -> Iterator[np.ndarray]:
        for mean, pointwise in evaluate(task, trials, levels, values):
            np.logaddexp(total, pointwise, out=total)
            yield mean

    predicted = task.average(means())
    return pd.DataFrame({"predicted": predicted, "log_likelihood": total - np.log(len(values))})


def evaluate(
    task: AbstractTask, trials: Trials, levels: Levels, values: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each draw of values, the trials' mean responses and log-likelihoods."""
    blocks, density = pack(task, trials, levels.cell_of_trial), Density(task)
    data = jax.device_put((blocks.features, blocks.response))
    for each in values:
        mean, pointwise, status = _evaluate(density, (each[blocks.cell], *data))
        require_solved(status)
        yield blocks.unpack(mean), blocks.unpack(pointwise)


def simulate(
    source: Source,
    trials: Trials | None = None,
    seed: int = 0,
    *,
    parameters: pd.DataFrame | None = None,
    by: By = None,
) -> Trials:
    """The trials with responses drawn from a result, or from a model at its own values.

    A model may instead take `parameters`, a table like a fit's, split as `by` says.
    """
    trials = trials_of(source, trials)
    task, levels, values = bind(source, trials, DRAWS, parameters, by)
    # A posterior has many sets of values, and the seed picks one.
    values = values[[np.random.default_rng(seed).integers(len(values))]]
    return trials.with_response(next(draw_responses(task, trials, levels, values, 1, seed)))


def replicate(source: Source, trials: Trials | None = None, count: int = 100, seed: int = 0) -> Any:
    """`count` simulated sets of responses, as an array with a row for each."""
    trials = trials_of(source, trials)
    task, levels, values = bind(source, trials, count)
    return np.array(list(draw_responses(task, trials, levels, values, count, seed)))


def draw_responses(
    task: AbstractTask, trials: Trials, levels: Levels, values: np.ndarray, count: int, seed: int
) -> Iterator[Float[np.ndarray, " trial"]]:
    """`count` sets of responses, from each draw of values in turn."""
    blocks = pack(task, trials, levels.cell_of_trial, merge=False)
    density, data = Density(task), jax.device_put((blocks.features, blocks.response))
    together = min(count, SETS_A_SOLVE) if len(values) == 1 else 1
    for first in range(0, count, together):
        own = values[first % len(values)][blocks.cell]
        drawn, status = _sample(density, (own, *data), seed, first + np.arange(together))
        require_solved(status)
        yield from blocks.unpack(drawn).T[: count - first].astype(float)


def trials_of(source: Source, trials: Trials | None) -> Trials:
    if trials is not None:
        require_trials(trials)
        if isinstance(source, Result):
            trials.require_times_like(source.trials)
        return trials
    if not isinstance(source, Result):
        raise InputError("A model that has not been fitted needs trials to work on.")
    return source.trials


def require_solved(status: Any) -> None:
    if worst := int(np.max(status)):
        raise InputError(f"The model cannot be solved at these values: {Status(worst).message}.")


@jax.jit
def _evaluate(density: Density, blocks: tuple[Any, Any, Any]) -> tuple[Array, Array, Array]:
    def one(block: tuple[Any, Any, Any]) -> tuple[Array, Array, Array]:
        responses, status = density.respond(*block[:2])
        return responses.mean, responses.log_prob(block[2]), status.max()

    return map_blocks(one, blocks, blocks[2].shape[1], density.task)


@jax.jit
def _sample(density: Density, blocks: tuple[Any, Any, Any], seed: int, numbers: Array) -> Any:
    def one(block: tuple[Any, Any, PRNGKeyArray]) -> tuple[Array, Array]:
        responses, status = density.respond(*block[:2])
        return jax.vmap(lambda key: responses.sample(key), out_axes=1)(block[2]), status.max()

    def keys_of(number: Array) -> PRNGKeyArray:
        return jax.random.split(jax.random.fold_in(jax.random.key(seed), number), len(blocks[0]))

    keys = jax.vmap(keys_of, out_axes=1)(numbers)
    return map_blocks(one, (*blocks[:2], keys), blocks[2].shape[1], density.task)
