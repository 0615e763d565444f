"""Predictions and simulated responses, from a result or from a model's own values."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.data.trials import Trials, require_trials
from jaxcode.effects.coefficients import Estimates
from jaxcode.effects.predictors import By, Formulas, predictors_for
from jaxcode.errors import InputError
from jaxcode.execution.devices import device_for
from jaxcode.likelihood import grids
from jaxcode.likelihood.bound import BoundModel
from jaxcode.models.model import Model, as_model
from jaxcode.results.result import Result
from jaxcode.tasks.task import AbstractTask

Source = Result | Model | AbstractTask
DRAWS = 200
GRID_ERROR = 0.005


def bind(
    source: Source,
    trials: Trials | None,
    by: By = None,
    formulas: Formulas = None,
    draws: int = 1,
    parameters: pd.DataFrame | None = None,
) -> tuple[BoundModel, Estimates]:
    """A source on some trials, by default its own, with at most `draws` rows of estimates."""
    trials = trials_of(source, trials)
    if isinstance(source, Result):
        if formulas:
            raise InputError("A result brings its own formulas. To try others, fit them.")
        bound, estimates = source.bind(trials, draws)
        # A fit has checked its grid, but not an interpolation that only these trials need.
        checked = trials is source.trials or not bound.interpolates
        return bound if checked else _fine_enough(bound, estimates[0]), estimates
    model = as_model(source, trials)
    predictors = predictors_for(model, trials, by, formulas)
    predictors.refuse_bars("Simulate from sample_prior, or from a posterior")
    if parameters is None:
        bound = BoundModel(model.at_values(), trials, predictors)
        estimates = bound.coefficients.own_values(model.coefficients)
    else:
        table = pd.DataFrame({"subject": "", "condition": "", "term": "", **parameters})
        table = table.fillna("").astype({"subject": str, "condition": str})
        bound = BoundModel(model.fitted or model.task, trials, predictors, table["subject"].any())
        estimates = bound.coefficients.look_up(table)
    return _fine_enough(bound, estimates), estimates[None]


def bind_typical(
    source: Source, trials: Trials | None, by: By = None, formulas: Formulas = None
) -> tuple[BoundModel, Estimates]:
    """For one typical subject: a pooled fit, a posterior's group means, or subjects' median."""
    if not isinstance(source, Result) or formulas:
        bound, estimates = bind(source, trials, by, formulas)
        return bound, estimates[0]
    bound = BoundModel(source.task, trials_of(source, trials), source.predictors)
    return bound, bound.coefficients.look_up(source.typical)


def _fine_enough(bound: BoundModel, estimates: Estimates) -> BoundModel:
    def agree(*pair: BoundModel) -> bool:
        coarse, fine = (next(each.predictions(estimates[None]))[1] for each in pair)
        return np.allclose(fine, coarse, rtol=GRID_ERROR / 10, atol=GRID_ERROR)

    bound = grids.require_settled(bound, BoundModel.finer, agree)
    return bound.finer() or bound


def trials_of(source: Source, trials: Trials | None) -> Trials:
    if trials is not None:
        require_trials(trials)
        if isinstance(source, Result):
            trials.require_times_like(source.trials)
        return trials
    if not isinstance(source, Result):
        raise InputError("A model that has not been fitted needs trials to work on.")
    return source.trials


def predict(
    source: Source, trials: Trials | None = None, draws: int = DRAWS, *, formulas: Formulas = None
) -> pd.DataFrame:
    """Each trial's mean response, which for a choice is a probability, and its log-likelihood.

    Args:
        source: A result, or a model at its own values.
        trials: By default those that the result was fitted to.
        draws: How many of a posterior's draws are averaged over.
        formulas: For a model, whose `set` gives their coefficients.

    Returns:
        A row for each trial, with `predicted` and `log_likelihood`. A response of several parts
        has a column `predicted_NAME` for each. With response times there is also `predicted_rt`.

    Example:
        >>> trials = jc.analysis.averaging_experiment(subjects=2)
        >>> jc.predict(jc.models.constant(trials.range), trials).shape
        (800, 2)
    """
    bound, estimates = bind(source, trials, None, formulas, draws)
    total, layout = np.full(len(bound.trials), -np.inf), bound.trials.layout

    def means() -> Iterator[np.ndarray]:
        for mean, pointwise in bound.predictions(estimates):
            np.logaddexp(total, pointwise, out=total)
            yield mean

    columns = [f"predicted_{name}" for name in layout.responses] if layout.parts else ["predicted"]
    columns += ["predicted_rt"] * bool(layout.rt)
    with device_for(len(estimates) * bound.milliseconds):
        table = pd.DataFrame(bound.task.average(means()), columns=columns)
    return table.assign(log_likelihood=total - np.log(len(estimates)))


def simulate(
    source: Source,
    trials: Trials | None = None,
    seed: int = 0,
    *,
    parameters: pd.DataFrame | None = None,
    by: By = None,
    formulas: Formulas = None,
) -> Trials:
    """Draw a response for each trial.

    Args:
        source: A result, or a model at its own values. Of a posterior, the seed picks one draw.
        trials: The design. By default the trials that the result was fitted to.
        seed: For the responses.
        parameters: For a model, values in a table like a fit's `parameters`.
        by: The splits that this table follows.
        formulas: For a model, whose `set` or `parameters` give their coefficients.

    Returns:
        The trials with the new responses, marked as simulated.

    Example:
        >>> design = jc.analysis.averaging_design(subjects=2)
        >>> model = jc.models.constant(design.range).set(**{"noise:red1": 0.01})
        >>> jc.simulate(model, design, formulas="noise ~ red1").simulated
        True
    """
    bound, estimates = bind(source, trials, by, formulas, DRAWS, parameters)
    chosen = estimates[[np.random.default_rng(seed).integers(len(estimates))]]
    return bound.trials.with_response(next(bound.simulations(chosen, 1, seed)))


def replicate(
    source: Source,
    trials: Trials | None = None,
    count: int = 100,
    seed: int = 0,
    *,
    formulas: Formulas = None,
) -> Float[np.ndarray, "count trial *part"]:
    """Simulate the same trials many times.

    Args:
        source: A result, or a model at its own values. A posterior's draws are used in turn.
        trials: The design. By default the trials that the result was fitted to.
        count: The number of simulations.
        seed: For the responses.
        formulas: For a model, whose `set` gives their coefficients.

    Returns:
        An array with a row of responses for each simulation.

    Example:
        >>> design = jc.analysis.averaging_design(subjects=2)
        >>> jc.replicate(jc.models.constant(design.range), design, count=5).shape
        (5, 800)
    """
    bound, estimates = bind(source, trials, None, formulas, count)
    return np.array(list(bound.simulations(estimates, count, seed)))
