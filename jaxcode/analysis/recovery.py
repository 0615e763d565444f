"""Simulate and refit. Each simulated experiment stands in as one subject of a batched fit."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import GROUP_KEY, Estimates
from jaxcode.effects.predictors import By, Formulas, Predictors
from jaxcode.errors import InputError
from jaxcode.execution.batches import even_width
from jaxcode.execution.checkpoints import Arrays, Checkpoints, Client
from jaxcode.execution.devices import device_for, on_cpu
from jaxcode.fitting.fit import run_fit
from jaxcode.fitting.fitter import Fitter
from jaxcode.fitting.jobs import EVALUATIONS_A_FIT
from jaxcode.likelihood.bound import BoundModel
from jaxcode.models.model import Model, as_model
from jaxcode.results.predicting import Source, bind_typical, trials_of
from jaxcode.results.result import Result
from jaxcode.tasks.task import AbstractTask

TRIALS_A_BATCH, BATCHES_ON_A_GPU = 100_000, 20
MOST_RUNS = 100_000
STARTS = 4
FIGURES = ("estimate", "se", "lower", "upper")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recovery:
    """`summary` counts only the runs that converged, and `runs` holds them all."""

    runs: pd.DataFrame

    @property
    def summary(self) -> pd.DataFrame:
        runs, key = self.runs, GROUP_KEY
        error = (runs["estimate"] - runs["truth"]).where(runs["converged"])
        covered = runs["truth"].between(runs["lower"], runs["upper"]).where(runs["converged"])
        parts = runs.assign(error=error, square=error**2, covered=covered.astype(float))
        table = (
            parts.assign(se=runs["se"].where(runs["converged"]))
            .groupby(key, sort=False)
            .agg(
                truth=("truth", "first"),
                bias=("error", "mean"),
                sd=("error", "std"),
                rmse=("square", "mean"),
                median_se=("se", "median"),
                coverage=("covered", "mean"),
                converged=("converged", "mean"),
            )
        )
        return table.assign(rmse=np.sqrt(table["rmse"])).reset_index()

    def __repr__(self) -> str:
        return self.summary.to_string(index=False, float_format="{:.4g}".format)


class _Candidate(NamedTuple):
    """A source as a truth to simulate, and as a `model` to refit."""

    model: Model
    task: AbstractTask
    trials: Trials
    predictors: Predictors
    truth: Estimates

    @property
    def bound(self) -> BoundModel:
        return BoundModel(self.task, self.trials, self.predictors, merge=False)

    def identity(self) -> tuple[str, bytes]:
        refitted = BoundModel(self.model.task.adapt(self.trials), self.trials, self.predictors)
        return refitted.fingerprint(), self.truth.tobytes()


def _candidate(source: Source, trials: Trials, by: By, formulas: Formulas) -> _Candidate:
    if isinstance(source, Result):
        model, read = source.require_model().sharing(4), source.trials.inputs
        untimed = np.ptp(read.get("time", 1)) and not np.ptp(trials.inputs.get("time", 1))
        if set(read) != set(trials.inputs) or untimed:
            raise InputError(f"'{source.label}' was fitted to trials that were read differently.")
    else:
        model = as_model(source, trials).with_default_orders(trials)
        source = dataclasses.replace(model, fitted=model.at_values(trials))
    bound, truth = bind_typical(source, trials, by, formulas)
    return _Candidate(model, bound.task, trials, bound.predictors, truth)


def recover(
    source: Source,
    trials: Trials | None = None,
    by: By = None,
    *,
    formulas: Formulas = None,
    runs: int = 200,
    priors: bool = False,
    seed: int = 0,
    resume: str | Path | None = None,
    client: Client | None = None,
) -> Recovery:
    """Simulate a design many times from a source's typical values, and refit each run.

    Args:
        source: A result, or a model at its own values.
        trials: The design. By default the result's own trials.
        by, formulas: For a model, as in `fit`. A result brings its own.
        runs: The number of simulations.
        priors: Refit with the model's weak priors.
        seed: For the simulations.
        resume: A folder for checkpoints, from which a rerun goes on.
        client: A Dask client to run the work on.

    Returns:
        A `Recovery`, with every one of the `runs` and a `summary` of bias and coverage.

    Example:
        >>> recovery = jc.analysis.recover(fit, runs=20)
    """
    candidate = _candidate(source, trials_of(source, trials), by, formulas)
    checkpoints = Checkpoints(client, resume)
    if isinstance(source, Result) and not _same_meaning(
        source.task, source.require_model().task.adapt(candidate.trials)
    ):
        raise InputError(
            "This model's weights are defined over the stimuli that it was fitted to, so they "
            "cannot be recovered on others. Give a model with --set values for that design."
        )
    checkpoints.claim("recover", lambda: (candidate.identity(), runs, priors, seed))
    refits = _refit(checkpoints, "parameters", candidate, [candidate], runs, priors, seed)
    truth = candidate.bound.coefficients.table[GROUP_KEY].assign(truth=candidate.truth)
    table = pd.concat([truth] * runs, ignore_index=True).assign(
        run=np.repeat(np.arange(runs), len(truth)),
        **{column: refits[column].ravel() for column in FIGURES},
        converged=np.repeat(refits["converged"][:, 0], len(truth)),
    )
    return Recovery(table)


def _same_meaning(one: AbstractTask, other: AbstractTask) -> bool:
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    return all(np.allclose(a, b, equal_nan=True) for a, b in pairs)


def confusion(
    sources: Mapping[str, Source],
    trials: Trials | None = None,
    by: By = None,
    *,
    formulas: Formulas = None,
    runs: int = 100,
    priors: bool = False,
    seed: int = 0,
    resume: str | Path | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """Simulate from each of several models, and see which has the lowest BIC.

    Args:
        sources: Results or models, by name.
        trials, by, formulas, runs, priors, seed, resume, client: As in `recover`.

    Returns:
        The share of each row's simulations that each column's model wins.

    Example:
        >>> plain = jc.fit(jc.models.constant(trials.range), trials)
        >>> table = jc.analysis.confusion({"efficient": fit, "constant": plain}, runs=10)
    """
    trials = trials_of(next(iter(sources.values())), trials)
    checkpoints = Checkpoints(client, resume)
    candidates = [_candidate(source, trials, by, formulas) for source in sources.values()]
    checkpoints.claim("confusion", lambda: ([c.identity() for c in candidates], runs, priors, seed))
    rows = []
    for number, truth in enumerate(candidates):
        refits = _refit(
            checkpoints, f"model{number}", truth, candidates, runs, priors, seed + number
        )
        rows.append(
            np.bincount(np.nanargmin(refits["bic"], axis=1), minlength=len(candidates)) / runs
        )
    return pd.DataFrame(rows, pd.Index(list(sources), name="simulated"), list(sources))


def _refit(
    checkpoints: Checkpoints,
    name: str,
    truth: _Candidate,
    fitted: list[_Candidate],
    runs: int,
    priors: bool,
    seed: int,
) -> Arrays:
    if not 2 <= runs <= MOST_RUNS:
        raise InputError(f"A recovery study has from 2 to {MOST_RUNS:,} runs.")
    size = even_width(runs, max(1, TRIALS_A_BATCH // len(truth.trials)))
    seeds = np.random.default_rng(seed).integers(2**31, size=-(-runs // size)).tolist()
    work = runs * EVALUATIONS_A_FIT * STARTS / 8 * truth.task.milliseconds(truth.trials)
    with device_for(work):
        # A seed's runs are the same on every device, but a GPU refits several seeds' at once.
        together = even_width(len(seeds), 1 if on_cpu() else BATCHES_ON_A_GPU)
        jobs = [(truth, fitted, size, priors, some) for some in itertools.batched(seeds, together)]
        parts = checkpoints.map(f"{name}-by{together}", _batch, jobs, label="Refitting")
    return {key: np.concatenate([part[key] for part in parts])[:runs] for key in parts[0]}


def stack_runs(trials: Trials, responses: np.ndarray) -> Trials:
    """The trials once for each row of responses, with the row's number as the subject."""
    tiled = trials[np.tile(np.arange(len(trials)), len(responses))]
    numbers = np.repeat(np.arange(len(responses)).astype(str).astype(object), len(trials))
    return dataclasses.replace(tiled, response=np.concatenate(responses), subject=numbers)


def _batch(
    truth: _Candidate, fitted: list[_Candidate], size: int, priors: bool, seeds: Sequence[int]
) -> Arrays:
    bound, truths = truth.bound, truth.truth[None]
    responses = [each for seed in seeds for each in bound.simulations(truths, size, seed)]
    stacked, fits, runs = stack_runs(truth.trials, np.array(responses)), [], len(responses)
    for each in fitted:
        fitter = Fitter(stacked, each.predictors, True, priors, STARTS, seeds[0], merge=False)
        fits.append(run_fit(fitter, each.model, with_curves=False))
    figures = {k: fits[0].rows[k].to_numpy(float).reshape(runs, -1) for k in FIGURES}
    return figures | {k: np.column_stack([f.units[k] for f in fits]) for k in ("bic", "converged")}
