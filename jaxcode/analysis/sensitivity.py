"""How much an output depends on each parameter and stimulus, from its gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import scipy.integrate
import scipy.stats
import xarray as xr
from jaxtyping import Array, Float

from jaxcode.analysis.conditions import typical
from jaxcode.analysis.probes import Function, Output, Probe, probe
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.inference.bayes.posterior import Posterior
from jaxcode.inference.blocks import by_block, pack
from jaxcode.inference.density import Density
from jaxcode.inference.levels import By, group_rows, level_names
from jaxcode.inference.predicting import Source, trials_of
from jaxcode.parameters import Parameter, parameters_of
from jaxcode.runtime import across_cores

REPEATS = 8
STIMULI = ("items", "stimulus", "similarity", "target", "time")


@jax.jit
def _slopes(function: Function, point: Float[Array, " level"]) -> tuple[Array, Array]:
    return jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(point)


def local_sensitivity(
    source: Source, output: Output = "predictions", trials: Trials | None = None, by: By = None
) -> xr.Dataset:
    """Derivatives and elasticities to every parameter, fixed ones included.

    `output` is 'predictions', 'performance_ratio', a curve's name, or a function of the task.
    """
    found = probe(source, trials, output, by, with_fixed=True)
    derivative, value = jax.device_get(_slopes(found.function, found.centre))
    elasticity = derivative * found.centre / np.where(value == 0, np.nan, value)[:, None]
    axes = ("point", "parameter")
    return xr.Dataset(
        {
            "value": ("point", value),
            "at": ("parameter", found.centre),
            "derivative": (axes, derivative),
            "elasticity": (axes, elasticity),
        },
        {"parameter": level_names(found.levels.table)}
        | {name: ("point", found.points[name].to_numpy()) for name in found.points},
    )


def stimulus_sensitivity(source: Source, trials: Trials | None = None) -> xr.Dataset:
    """The derivative and the elasticity of each trial's mean response to each of its stimuli."""
    trials = trials_of(source, trials)
    task, levels, values = typical(source, trials)
    blocks, inputs = pack(task, trials, levels.cell_of_trial), task.inputs_of(trials)
    packed = by_block(inputs, blocks.rows)
    own = {k: x for k, x in packed.items() if k not in task.shared_inputs and x.dtype == float}
    own = {k: x for k, x in own.items() if k in STIMULI} or own
    slopes, means = jax.device_get(
        _stimulus_slopes(Density(task), (own, packed, values[blocks.cell]))
    )
    mean, found = blocks.unpack(means), {}
    for name, slope in slopes.items():
        derivative = blocks.unpack(np.moveaxis(slope, -1, 1))
        axes, nonzero = ("trial", "place")[: derivative.ndim], np.where(mean == 0, np.nan, mean)
        if derivative.any():
            found[name] = (axes, derivative)
            found[f"{name}_elasticity"] = (axes, (derivative.T * inputs[name] / nonzero).T)
    return xr.Dataset(found)


@jax.jit
def _stimulus_slopes(density: Density, blocks: Any) -> Any:
    def total(own: dict, inputs: dict, values: Array) -> tuple[Array, Array]:
        mean = density.respond(values, density.task.prepare(inputs | own))[0].mean
        return mean.sum(), mean

    return jax.lax.map(lambda block: jax.grad(total, has_aux=True)(*block), blocks)


def global_sensitivity(
    source: Source,
    output: Output = "predictions",
    trials: Trials | None = None,
    by: By = None,
    *,
    points: int = 256,
    seed: int = 0,
) -> pd.DataFrame:
    """Mean squared derivatives over the priors, or over a posterior's draws, ranked.

    `importance` scales them by each parameter's spread and the output's variance. Over the
    priors, which are independent, it is a `bound` from above on the total Sobol index.
    """
    if not 2 * REPEATS <= points <= 2**20:
        raise InputError(f"Use from {2 * REPEATS} to {2**20:,} points.")
    found = probe(source, trials, output, by, with_fixed=False)
    count = 2 ** int(np.ceil(np.log2(points / REPEATS)))
    over_posterior = isinstance(source, Posterior)
    values, scales = _draws(source, found, count) if over_posterior else _sobol(found, count, seed)

    def measure(repeat: int) -> list[Any]:
        squares, outputs = jax.device_get(_squared_slopes(found.function, values[repeat]))
        solved = np.isfinite(squares).all(1)
        squares, outputs = squares[solved], outputs[solved]
        scaled = squares * scales[repeat, solved]
        return [
            squares.mean(0),
            scaled.mean(0),
            outputs.mean(0),
            outputs.var(0).sum(),
            solved.sum(),
        ]

    squares, scaled, means, within, solved = map(
        np.array, zip(measure(0), *across_cores(measure, range(1, REPEATS)), strict=True)
    )
    variances = within + ((means - means.mean(0)) ** 2).sum(1)
    importance = scaled.mean(0) / variances.mean()
    residuals = (scaled - importance * variances[:, None]) / variances.mean()
    table = found.levels.table[["name", "condition"]].assign(
        mean_squared_derivative=squares.mean(0) / means.shape[1],
        importance=importance,
        se=scipy.stats.sem(residuals),
        bound=not over_posterior,
        unsolved=REPEATS * count - solved.sum(),
    )
    return table.sort_values("importance", ascending=False, ignore_index=True)


@jax.jit
def _squared_slopes(function: Function, points: Float[Array, "point level"]) -> Any:
    def one(point: Array) -> tuple[Array, Array]:
        slopes, value = _slopes(function, point)
        return jnp.sum(slopes**2, axis=0), value

    return jax.lax.map(one, points)


def _draws(posterior: Any, found: Probe, count: int) -> tuple[np.ndarray, np.ndarray]:
    group = posterior.rows[posterior.rows["level"] == "group"]
    columns = group.index[group_rows(group, found.levels.table)]
    draws = np.resize(
        posterior.thinned(REPEATS * count)[:, columns], (REPEATS, count, len(columns))
    )
    return draws, np.broadcast_to(draws.var((0, 1)), draws.shape)


def _sobol(found: Probe, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    slots = [
        p.element(i)
        for p in parameters_of(found.function.density.task)
        for i in range(len(p.labels))
    ]
    elements, random = (
        [slots[slot] for slot in found.levels.table["slot"]],
        np.random.default_rng(seed),
    )
    shares = np.array(
        [scipy.stats.qmc.Sobol(len(elements), seed=random).random(count) for _ in range(REPEATS)]
    )
    pairs = [_quantiles(element, shares[..., i]) for i, element in enumerate(elements)]
    values, scales = np.moveaxis(np.array(pairs), 0, -1)
    return values, scales


def _quantiles(element: Parameter, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values at these quantiles of a prior, and the weights in its Poincaré inequality."""
    prior = element.prior
    if isinstance(prior, dist.Uniform):
        width = float(prior.high - prior.low)
        return float(prior.low) + width * shares, np.full(shares.shape, (width / np.pi) ** 2)
    coordinates = np.sinh(np.linspace(-4, 4, 20_001))
    natural, log_density, slope = jax.device_get(_along(element, coordinates))
    density = np.exp(np.nan_to_num(log_density, nan=-np.inf))
    below = scipy.integrate.cumulative_trapezoid(density, coordinates, initial=0)
    values, height = (
        np.interp(shares * below[-1], below, y) for y in (natural, density / slope.clip(1e-300))
    )
    # Written as a function of a standard normal variable, any prior has the constant 1.
    return values, (scipy.stats.norm.pdf(scipy.stats.norm.ppf(shares)) * below[-1] / height) ** 2


@jax.jit
def _along(element: Parameter, coordinates: Array) -> tuple[Array, Array, Array]:
    found, slopes = jax.jvp(element.constrain, (coordinates,), (jnp.ones_like(coordinates),))
    return *found, slopes[0]
