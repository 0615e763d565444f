"""`sample`: the hierarchical posterior of any model."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.infer import Predictive

from jaxcode.data.trials import Trials, require_trials
from jaxcode.errors import InputError
from jaxcode.inference.bayes.chains import STRETCH
from jaxcode.inference.bayes.diagnostics import mixing, well_mixed
from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.posterior import Posterior
from jaxcode.inference.bayes.sampler import SETTLING, WARM_UP, Sampler, subject_draws
from jaxcode.inference.bayes.summaries import Coordinates, summarise
from jaxcode.inference.fitting import COARSE_GRID
from jaxcode.inference.levels import By, resolve_splits
from jaxcode.inference.pieces import Arrays, Pieces, fingerprint
from jaxcode.inference.problem import Problem
from jaxcode.inference.search import MOST_REFINEMENTS, Found, Search
from jaxcode.models.model import Model, as_model, describe_prior
from jaxcode.parameters import parameters_of
from jaxcode.progress import track, working
from jaxcode.tasks.task import AbstractTask

GRID_TILT, GUIDE_TILT = 0.15, 1.0
MOST_VALUES = 200_000_000


def sample(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    shared: Sequence[str] = (),
    spread_prior: dist.Distribution | None = None,
    chains: int = 4,
    draws: int = 500,
    max_draws: int = 4000,
    target_accept: float = 0.85,
    seed: int = 0,
    resume: str | Path | None = None,
    client: Any = None,
) -> Posterior:
    """Sample each subject's parameters around group values, except those that are `shared`.

    Each chain makes `draws` draws, and more until the checks pass or it has `max_draws`. Every
    draw after warm-up is kept. Work is saved in the folder `resume`, and a run that finds it there
    goes on from it. `client` is a Dask client for the chains.
    """
    if chains < 1 or draws < 10 or not 0 < target_accept < 1:
        raise InputError("Sampling needs a chain, ten draws, and a target_accept between 0 and 1.")
    model, max_draws = as_model(model), max(draws, max_draws)
    search = _search(model, trials, by, seed)
    trials.require_one_direction()
    with working("Finding a start"):
        pooled = search.choose_orders(model) if model.open_orders else search.explore(model)
    if pooled.model.orders:
        pooled = search.refit(pooled, pooled.model.sharing(2))
    subjects, hierarchy = _hierarchy(search, pooled, shared, spread_prior)
    if chains * draws * len(subjects.levels.table) > MOST_VALUES:
        raise InputError(f"These draws would hold more than the limit of {MOST_VALUES:,} values.")
    max_draws = min(max_draws, MOST_VALUES // (chains * len(subjects.levels.table)))
    pieces, settings = Pieces(client, resume), (chains, draws, max_draws, target_accept, seed)
    priors = (hierarchy.spread_labels, describe_prior(hierarchy.spread_prior.distribution))
    pieces.claim(
        "sample", lambda: (fingerprint(subjects), priors, settings, jax.local_device_count())
    )

    sampler = Sampler(hierarchy, subjects, pieces, seed)
    sampler.start(pooled.problem.gather(pooled.points), chains)
    pooled = _warm_up(sampler, search, pooled)
    sampler.run(SETTLING, target_accept)
    stats = draw_until_checked(sampler, draws, max_draws)
    group, log_spread, _ = hierarchy.split(stats.pop("position"))
    own = stats.pop("subjects")

    last, subjects = own[:, -50::5].reshape(-1, *own.shape[2:]), sampler.subjects
    problems = [COARSE_GRID] * _grid_matters(subjects, last, 2 * GRID_TILT)
    # Reported log-likelihoods are held to the same standard as a fit's.
    typical = Found(pooled.model, subjects, subjects.padded(own.mean((0, 1))), np.nan)
    final = dataclasses.replace(search, per_subject=True).refine(typical, refit=False)[0].model
    coordinates = Coordinates(group, np.exp(log_spread), own)
    pooled = search.refit(pooled, final) if final is not pooled.model else pooled
    posterior = summarise(pooled, subjects, hierarchy, coordinates, stats, seed, problems)
    return dataclasses.replace(posterior, chosen_orders=list(model.open_orders))


def _warm_up(sampler: Sampler, search: Search, pooled: Found) -> Found:
    """Refine the grid for as long as it matters, and let the one before guide the paths."""
    if task := sampler.subjects.task.coarsened():
        sampler.guide = sampler.subjects.with_task(task)
    for stage, iterations in enumerate(track(WARM_UP, "Warming up", len(WARM_UP))):
        points = sampler.warm_up(iterations)
        if stage < len(WARM_UP) - 2:
            continue
        while pooled.model.refinements < MOST_REFINEMENTS and _grid_matters(
            sampler.subjects, points
        ):
            pooled, sampler.guide = search.refit(pooled, pooled.model.refined()), sampler.subjects
            sampler.subjects = sampler.subjects.with_task(pooled.model.task)
            sampler.hierarchy = sampler.hierarchy.with_problem(sampler.subjects)
        if sampler.guide and not _tilt(sampler.guide, sampler.subjects, points) < GUIDE_TILT:
            sampler.guide = None
    return pooled


def _tilt(one: Problem, other: Problem, draws: np.ndarray) -> float:
    """An error in the log-likelihood changes the posterior only as far as it differs by draw."""
    points = map(one.padded, draws)
    return float(np.std([np.sum(other.pointwise(x) - one.pointwise(x)) for x in points]))


def _grid_matters(subjects: Problem, draws: np.ndarray, most: float = GRID_TILT) -> bool:
    task = subjects.task.refined()
    return task is not None and _tilt(subjects, subjects.with_task(task), draws) > most


def draw_until_checked(sampler: Sampler, draws: int, max_draws: int) -> Arrays:
    """Every draw is kept. To start again after a divergence would favour runs that missed it."""
    hierarchy, made, wanted = sampler.hierarchy, 0, draws
    stretches: list[Arrays] = []
    while True:
        left = range(made, wanted, STRETCH)
        for first in track(left, "Sampling", len(left)):
            stretch = sampler.run(min(STRETCH, wanted - first))
            own = [
                subject_draws(hierarchy, sampler.geometry.sketch, x) for x in stretch["position"]
            ]
            hyper = stretch["position"][..., : len(sampler.geometry.root)]
            stretches.append(stretch | {"position": hyper, "subjects": np.stack(own)})
        found = {k: np.concatenate([each[k] for each in stretches], 1) for k in stretches[0]}
        varying = found["subjects"][:, :, np.asarray(hierarchy.varies)]
        # Demanding a little more than the checks do keeps a lucky pass from ending the run.
        if wanted >= max_draws or all(
            well_mixed(mixing(each) * [1.001, 0.8, 0.9]).all()
            for each in (found["position"], varying)
            if each.size
        ):
            return found
        made, wanted = wanted, min(max_draws, wanted + STRETCH * max(1, wanted // (2 * STRETCH)))


def sample_prior(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    shared: Sequence[str] = (),
    spread_prior: dist.Distribution | None = None,
    draws: int = 1000,
    seed: int = 0,
) -> Posterior:
    """Independent draws from the same hierarchy's prior. The responses are not used."""
    pooled, subjects, hierarchy = _unfitted(model, trials, by, shared, spread_prior)
    coordinates = Coordinates(*(np.array(x)[None] for x in _prior_draws(hierarchy, draws, seed)))
    return summarise(pooled, subjects, hierarchy, coordinates, {}, seed, [], observed=False)


def numpyro_model(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    shared: Sequence[str] = (),
    spread_prior: dist.Distribution | None = None,
) -> Hierarchy:
    """The model that `sample` samples, to call inside a NumPyro model of your own."""
    return _unfitted(model, trials, by, shared, spread_prior)[2]


@functools.partial(jax.jit, static_argnums=1)
def _prior_draws(hierarchy: Hierarchy, draws: int, seed: int) -> list[jax.Array]:
    sites = ["group_coordinates", "spread", "subject_coordinates"]
    predictive = Predictive(hierarchy, num_samples=draws, return_sites=sites)
    found = predictive(jax.random.key(seed), observed=False)
    return [found[site] for site in sites]


def _unfitted(
    model: Model | AbstractTask, trials: Trials, by: By, shared: Sequence[str], spread_prior: Any
) -> tuple[Found, Problem, Hierarchy]:
    model = as_model(model).with_default_orders(trials)
    search = _search(model, trials, by, 0)
    pooled = Found(model, search.problem(model), np.zeros(0), np.nan)
    return pooled, *_hierarchy(search, pooled, shared, spread_prior)


def _search(model: Model, trials: Trials, by: By, seed: int) -> Search:
    """Groups of different people share no parameter."""
    splits = resolve_splits(model.task, require_trials(trials), by)
    free = {p.name for p in parameters_of(model.task) if p.free.any()}
    if not free:
        raise InputError("Every parameter is fixed, so there is nothing to sample.")
    if between := trials.layout.between:
        splits |= {name: (*splits.get(name, ()), between) for name in free}
    return Search(trials, splits, penalised=True, seed=seed)


def _hierarchy(
    search: Search, pooled: Found, shared: Sequence[str], spread_prior: Any
) -> tuple[Problem, Hierarchy]:
    subjects = dataclasses.replace(search, per_subject=True).problem(pooled.model)
    shared = [shared] if isinstance(shared, str) else shared
    return subjects, Hierarchy(pooled.problem, subjects, shared, spread_prior)
