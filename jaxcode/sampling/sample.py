"""`sample`: the hierarchical posterior of any model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import Predictive

from jaxcode.data.trials import Trials
from jaxcode.effects.population import Population, Scales
from jaxcode.effects.predictors import By, Formulas, predictors_for
from jaxcode.errors import InputError
from jaxcode.execution.checkpoints import Arrays, Checkpoints, Client
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import device_for, devices, on_cpu
from jaxcode.fitting.fitter import Fitter, Solution
from jaxcode.likelihood.grids import COARSE_GRID
from jaxcode.models.model import Model, as_model, describe_prior
from jaxcode.parameters import parameters_of
from jaxcode.progress import track, working
from jaxcode.results.diagnostics import LEAST_ESS, mixing, well_mixed
from jaxcode.results.posterior import Posterior
from jaxcode.sampling.chains import EVALUATIONS_A_CHAIN, STRETCH
from jaxcode.sampling.hierarchy import Hierarchy
from jaxcode.sampling.sampler import GRID_ERROR, Sampler, agree_over
from jaxcode.sampling.summaries import HierarchicalModel, summarise
from jaxcode.tasks.task import AbstractTask

MOST_VALUES = 200_000_000


class _Settings(NamedTuple):
    chains: int
    draws: int
    max_draws: int
    target_accept: float
    seed: int


@working("Sampling")
def sample(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    formulas: Formulas = None,
    shared: Sequence[str] = (),
    spread_prior: dist.Distribution | None = None,
    chains: int = 4,
    draws: int = 500,
    max_draws: int = 8000,
    target_accept: float = 0.85,
    seed: int = 0,
    resume: str | Path | None = None,
    client: Client | None = None,
) -> Posterior:
    """Sample the group's parameters, each subject's, and how much subjects differ, by NUTS.

    Args:
        model: A named model, or a task of your own.
        trials: From `read_trials`.
        by: Columns that split parameters, as in `fit`.
        formulas: As in `fit`. They may have terms such as `(1 + x | subject)`.
        shared: Parameters that are the same for all subjects.
        spread_prior: For each sd between subjects. By default Gamma(2, rate 4).
        chains: Their number. A multiple of 8 from 32 up may be short, and is judged by
            nested R-hat.
        draws: Of each chain. More are made until the checks pass, and all are kept.
        max_draws: The most draws of each chain.
        target_accept: The acceptance rate that the step size is tuned for.
        seed: For the starts and the chains.
        resume: A folder for checkpoints. A run that finds its own there goes on from them.
        client: A Dask client to run the chains on.

    Returns:
        A `Posterior`. Read `converged` and `warnings` before its `parameters`.

    Example:
        >>> posterior = jc.sample(jc.models.constant(trials.range), trials, by="prior")
        >>> len(posterior.contrasts)
        3
    """
    if chains < 1 or draws < 10 or not 0 < target_accept < 1:
        raise InputError("Sampling needs a chain, ten draws, and a target_accept between 0 and 1.")
    model = as_model(model, trials)
    fitter = _fitter(model, trials, by, formulas, seed)
    trials.require_one_direction()
    settings = _Settings(chains, draws, max(draws, max_draws), target_accept, seed)
    with device_for(chains * EVALUATIONS_A_CHAIN * model.task.milliseconds(trials)):
        with working("Finding a start"):
            mode = fitter.start(model)
        start = mode.model.sharing(2) if model.orders else model
        sampled = _hierarchical(fitter, start, shared, spread_prior)
        posterior = _run(sampled, fitter, mode, settings, Checkpoints(client, resume))
    return dataclasses.replace(posterior, chosen_orders=list(model.open_orders))


def _run(
    sampled: HierarchicalModel,
    fitter: Fitter,
    mode: Solution,
    settings: _Settings,
    checkpoints: Checkpoints,
) -> Posterior:
    chains, draws, max_draws, target_accept, seed = settings
    size = chains * len(sampled.subjects.coefficients)
    if size * draws > MOST_VALUES:
        raise InputError(f"These draws would hold more than the limit of {MOST_VALUES:,} values.")
    max_draws = min(max_draws, MOST_VALUES // size)
    priors = (
        sampled.population.owners,
        describe_prior(sampled.hierarchy.spread_prior.distribution),
    )
    checkpoints.claim(
        "sample",
        lambda: (sampled.subjects.fingerprint(), priors, settings, len(devices()), on_cpu()),
    )

    sampler = Sampler(sampled.hierarchy, sampled.subjects, checkpoints, seed)
    sampler.start(mode.bound.gather(mode.points), chains)
    sampler.warm_up(target_accept, sampled.model.refinements)
    rows, values, mixed, stats = _draw_until_checked(sampler, sampled, draws, max_draws)

    subjects, points = sampler.subjects, stats.pop("subjects")
    last, finer = points[:, -50::5].reshape(-1, *points.shape[2:]), subjects.finer()
    problems = (
        [COARSE_GRID] if finer and not agree_over(last, 2 * GRID_ERROR, subjects, finer) else []
    )
    # Reported log-likelihoods are held to the same standard as a fit's.
    typical = Solution(
        sampled.model.refined(sampler.refinements), subjects, subjects.padded(points.mean((0, 1)))
    )
    final = fitter.refine(typical, refit=False)[0]
    sampled = sampled._replace(model=final.model, pooled=sampled.pooled.with_task(final.bound.task))
    return summarise(sampled, rows, values, mixed, stats, seed, problems)


def _draw_until_checked(
    sampler: Sampler, sampled: HierarchicalModel, draws: int, max_draws: int
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, Arrays]:
    """Every draw is kept. To start again after a divergence would favour runs that missed it."""
    hierarchy, made, wanted = sampler.hierarchy, 0, draws
    stretches: list[Arrays] = []
    hyper = []

    def so_far() -> str:
        if not (done := min(len(hyper), len(stretches))):
            return ""
        group, scales = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *hyper[:done])
        points = np.concatenate([each["subjects"] for each in stretches[:done]], 1)
        mixed = mixing(sampled.quantities(group, scales, points)[1])
        worst, least = mixed["r_hat"].max(), mixed[["ess_bulk", "ess_tail"]].min(axis=None)
        return f"{points.shape[1]:,} draws a chain, worst R-hat {worst:.3f}, least ESS {least:,.0f}"

    while True:
        left = range(made, wanted, STRETCH)
        for first in track(left, f"Drawing up to {wanted:,}", len(left), so_far):
            stretch = sampler.run(min(STRETCH, wanted - first))
            hyper.append(jax.device_get(compiled(_hyper, 0)(hierarchy, stretch["position"])))
            stretches.append(stretch)
        stats = {k: np.concatenate([each[k] for each in stretches], 1) for k in stretches[0]}
        group, scales = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *hyper)
        rows, values = sampled.quantities(group, scales, stats["subjects"])
        mixed = mixing(values)
        # Demanding a little more than the checks do keeps a lucky pass from ending the run.
        if wanted >= max_draws or well_mixed(mixed * [1.001, 0.8, 0.9]).all():
            del stats["position"]
            return rows, values, mixed, stats
        sampler.plan_moves(stats, mixed[["ess_bulk", "ess_tail"]].min(axis=None) < LEAST_ESS / 2)
        more = min(wanted, STRETCH * max(1, wanted // (4 * STRETCH)))
        made, wanted = wanted, min(max_draws, wanted + more)


def _hyper(hierarchy: Hierarchy, positions: jax.Array) -> tuple[jax.Array, Scales]:
    return hierarchy.split(positions)[:2]


def sample_prior(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    formulas: Formulas = None,
    shared: Sequence[str] = (),
    spread_prior: dist.Distribution | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> Posterior:
    """Independent draws from the prior of the hierarchy that `sample` samples.

    Args:
        model, trials, by, formulas, shared, spread_prior: As in `sample`. No response is read.
        draws: The number of draws.
        seed: For the draws.

    Returns:
        A `Posterior`, which `simulate` and `predictive_checks` take like any other.

    Example:
        >>> design = jc.analysis.averaging_design(subjects=6, trials=20)
        >>> prior = jc.sample_prior(jc.models.constant(design.range), design, draws=50)
        >>> population = jc.simulate(prior, seed=1)
    """
    sampled = _unfitted(model, trials, by, formulas, shared, spread_prior)
    program = compiled(_prior_draws, draws * sampled.hierarchy.n_offsets / 5000, (1,))
    coordinates = jax.tree.map(lambda x: np.array(x)[None], program(sampled.hierarchy, draws, seed))
    rows, values = sampled.quantities(*coordinates)
    return summarise(sampled, rows, values, mixing(values), {}, seed, [])


def numpyro_model(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    formulas: Formulas = None,
    shared: Sequence[str] = (),
    spread_prior: dist.Distribution | None = None,
) -> Hierarchy:
    """The model that `sample` samples, to call inside a NumPyro model of your own.

    Args:
        model, trials, by, formulas, shared, spread_prior: As in `sample`.

    Returns:
        A function with no arguments. It has a site for each parameter's levels and one for its
        `NAME_slopes`, and the sites `spread`, `correlation_1` and so on, and `offsets`.

    Example:
        >>> import numpyro
        >>> trials = jc.analysis.averaging_experiment(subjects=3, trials=20)
        >>> hierarchy = jc.numpyro_model(jc.models.constant(trials.range), trials)
        >>> "noise" in numpyro.handlers.trace(numpyro.handlers.seed(hierarchy, 0)).get_trace()
        True
    """
    return _unfitted(model, trials, by, formulas, shared, spread_prior).hierarchy


def _prior_draws(
    hierarchy: Hierarchy, draws: int, seed: int
) -> tuple[jax.Array, Scales, jax.Array]:
    sites = Predictive(hierarchy, num_samples=draws)(jax.random.key(seed), observed=False)
    factors = [sites[f"correlation_{n + 1}"] for n in range(len(hierarchy.correlated))]
    return (
        sites["group_coordinates"],
        Scales(sites["spread"], factors),
        sites["subject_coordinates"],
    )


def _unfitted(
    model: Model | AbstractTask,
    trials: Trials,
    by: By,
    formulas: Formulas,
    shared: Sequence[str],
    spread_prior: dist.Distribution | None,
) -> HierarchicalModel:
    fitter = _fitter(model := as_model(model, trials), trials, by, formulas, 0)
    return _hierarchical(fitter, model.with_default_orders(trials), shared, spread_prior)


def _fitter(model: Model, trials: Trials, by: By, formulas: Formulas, seed: int) -> Fitter:
    """Groups of different people share no parameter."""
    predictors = predictors_for(model, trials, by, formulas)
    free = dict.fromkeys(p.name for p in parameters_of(model.task) if p.free.any())
    if not free:
        raise InputError("Every parameter is fixed, so there is nothing to sample.")
    if between := trials.layout.between:
        splits = {
            name: tuple(dict.fromkeys([*predictors.splits.get(name, ()), between])) for name in free
        }
        predictors = dataclasses.replace(predictors, splits=splits)
    return Fitter(trials, predictors, penalised=True, seed=seed)


def _hierarchical(
    fitter: Fitter, model: Model, shared: Sequence[str], spread_prior: dist.Distribution | None
) -> HierarchicalModel:
    pooled = fitter.bind(model)
    subjects = dataclasses.replace(pooled, per_subject=True)
    shared = [shared] if isinstance(shared, str) else shared
    population = Population(subjects.coefficients, fitter.predictors, shared)
    hierarchy = Hierarchy(pooled, subjects, population, spread_prior)
    return HierarchicalModel(model, pooled, subjects, population, hierarchy)
