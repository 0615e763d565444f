"""How much an output depends on each parameter and stimulus, from its gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import scipy
import xarray as xr
from jaxtyping import Array, Float

from jaxcode.analysis.probes import Function, Output, probe
from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import GROUP_KEY, Coefficients, display_names, rows_in
from jaxcode.effects.links import Link
from jaxcode.effects.predictors import By, Formulas
from jaxcode.errors import InputError
from jaxcode.execution.compiling import compiled
from jaxcode.execution.threads import after_the_first
from jaxcode.likelihood.bound import BoundModel
from jaxcode.parameters import Parameter, parameters_of
from jaxcode.results.posterior import Posterior
from jaxcode.results.predicting import Source, bind_typical

REPEATS = 8
STIMULI = ("items", "stimulus", "similarity", "target", "time")


def _slopes(function: Function, point: Float[Array, " coefficient"]) -> tuple[Array, Array]:
    return jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(point)


def local_sensitivity(
    source: Source,
    output: Output = "predictions",
    trials: Trials | None = None,
    by: By = None,
    *,
    formulas: Formulas = None,
) -> xr.Dataset:
    """An output's derivatives in every parameter, fixed ones included.

    Args:
        source: A result, or a model at its own values.
        output: 'predictions', 'performance_ratio', a curve's name, or a function of the task.
        trials: By default the result's own.
        by, formulas: For a model, as in `fit`. A result brings its own.

    Returns:
        `derivative` and `elasticity`, by point of the output and by parameter.

    Example:
        >>> slopes = jc.analysis.local_sensitivity(fit, "noise")["derivative"]
    """
    probed = probe(source, trials, output, by, formulas, with_fixed=True)
    derivative, value = jax.device_get(compiled(_slopes)(probed.function, probed.centre))
    elasticity = derivative * probed.centre / np.where(value == 0, np.nan, value)[:, None]
    axes = ("point", "parameter")
    return xr.Dataset(
        {
            "value": ("point", value),
            "at": ("parameter", probed.centre),
            "derivative": (axes, derivative),
            "elasticity": (axes, elasticity),
        },
        {"parameter": display_names(probed.bound.coefficients.table)}
        | {name: ("point", probed.points[name].to_numpy()) for name in probed.points},
    )


def stimulus_sensitivity(
    source: Source, trials: Trials | None = None, *, formulas: Formulas = None
) -> xr.Dataset:
    """The derivative of each trial's mean response in each of its stimuli.

    Args:
        source: A result, or a model at its own values.
        trials: By default the result's own.
        formulas: For a model, as in `fit`.

    Returns:
        For each input, the derivatives and `NAME_elasticity`.

    Example:
        >>> slopes = jc.analysis.stimulus_sensitivity(fit)["items"]
    """
    bound, estimates = bind_typical(source, trials, None, formulas)
    inputs, variables = bound.task.inputs_of(bound.trials), {}
    names = [k for k, x in inputs.items() if k not in bound.task.shared_inputs and x.dtype == float]
    slopes, mean = bound.input_slopes(estimates, [k for k in names if k in STIMULI] or names)
    for name, derivative in slopes.items():
        axes, nonzero = ("trial", "place")[: derivative.ndim], np.where(mean == 0, np.nan, mean)
        if derivative.any():
            variables[name] = (axes, derivative)
            variables[f"{name}_elasticity"] = (axes, (derivative.T * inputs[name] / nonzero).T)
    return xr.Dataset(variables)


def global_sensitivity(
    source: Source,
    output: Output = "predictions",
    trials: Trials | None = None,
    by: By = None,
    *,
    formulas: Formulas = None,
    points: int = 256,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank parameters by mean squared derivatives over the priors, or over a posterior's draws.

    Args:
        source, output, trials, by, formulas: As in `local_sensitivity`.
        points: The number of quasi-random points.
        seed: For those points.

    Returns:
        `importance`, which scales them by each parameter's spread and the output's variance. Over
        the priors it is a `bound` from above on the total Sobol index.

    Example:
        >>> ranking = jc.analysis.global_sensitivity(fit, "noise")
    """
    if not 2 * REPEATS <= points <= 2**20:
        raise InputError(f"Use from {2 * REPEATS} to {2**20:,} points.")
    probed = probe(source, trials, output, by, formulas, with_fixed=False)
    count = 2 ** int(np.ceil(np.log2(points / REPEATS)))
    over_posterior = isinstance(source, Posterior)
    coefficients = probed.bound.coefficients
    if isinstance(source, Posterior):
        (values, scales), basis = _draws(source, coefficients, count), np.eye(len(coefficients))
    else:
        # A formula's priors are independent for its standardised columns, not for the user's.
        values, scales = _sobol(probed.bound, count, seed)
        basis = coefficients.scaling().toarray()

    def measure(repeat: int) -> list[np.ndarray]:
        squares, outputs = jax.device_get(
            compiled(_squared_slopes)(probed.function, basis, values[repeat])
        )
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
        np.array, zip(*after_the_first(measure, range(REPEATS)), strict=True)
    )
    variances = within + ((means - means.mean(0)) ** 2).sum(1)
    importance = scaled.mean(0) / variances.mean()
    residuals = (scaled - importance * variances[:, None]) / variances.mean()
    table = coefficients.table[GROUP_KEY].assign(
        mean_squared_derivative=squares.mean(0) / means.shape[1],
        importance=importance,
        se=scipy.stats.sem(residuals),
        bound=not over_posterior,
        unsolved=REPEATS * count - solved.sum(),
    )
    return table.sort_values("importance", ascending=False, ignore_index=True)


def _squared_slopes(
    function: Function, basis: Array, points: Float[Array, "point coefficient"]
) -> tuple[Array, Array]:
    def one(point: Array) -> tuple[Array, Array]:
        slopes, value = _slopes(function, basis @ point)
        return jnp.sum((slopes @ basis) ** 2, axis=0), value

    return jax.lax.map(one, points)


def _draws(
    posterior: Posterior, coefficients: Coefficients, count: int
) -> tuple[np.ndarray, np.ndarray]:
    columns = posterior.coefficients.index[rows_in(posterior.coefficients, coefficients.table)]
    draws = np.resize(
        posterior.thinned(REPEATS * count)[:, columns], (REPEATS, count, len(columns))
    )
    return draws, np.broadcast_to(draws.var((0, 1)), draws.shape)


def _sobol(bound: BoundModel, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Quasi-random values from the priors, and the weights in their Poincaré inequalities."""
    elements = [p.element(i) for p in parameters_of(bound.task) for i in range(len(p.labels))]
    table, random, pairs = bound.coefficients.table, np.random.default_rng(seed), []
    shares = np.array(
        [scipy.stats.qmc.Sobol(len(table), seed=random).random(count) for _ in range(REPEATS)]
    )
    for row, share in zip(table.to_dict("records"), np.moveaxis(shares, 2, 0), strict=True):
        if not row["is_level"]:
            pairs.append((row["step"] * scipy.stats.norm.ppf(share), 0 * share + row["step"] ** 2))
            continue
        link = Link(row["low"], row["high"]) if row["term"] else Link()
        values, weights = _quantiles(elements[row["element"]], share)
        pairs.append((link(values), weights / link.slope(link(values)) ** 2))
    values, scales = np.moveaxis(np.array(pairs), 0, -1)
    return values, scales


def _quantiles(element: Parameter, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values at these quantiles of a prior, and the weights in its Poincaré inequality."""
    prior = element.prior
    if isinstance(prior, dist.Uniform):
        width = float(prior.high - prior.low)
        return float(prior.low) + width * shares, np.full(shares.shape, (width / np.pi) ** 2)
    coordinates = np.sinh(np.linspace(-4, 4, 20_001))
    natural, log_density, slope = jax.device_get(compiled(_along)(element, coordinates))
    density = np.exp(np.nan_to_num(log_density, nan=-np.inf))
    below = scipy.integrate.cumulative_trapezoid(density, coordinates, initial=0)
    values, height = (
        np.interp(shares * below[-1], below, y) for y in (natural, density / slope.clip(1e-300))
    )
    # Written as a function of a standard normal variable, any prior has the constant 1.
    return values, (scipy.stats.norm.pdf(scipy.stats.norm.ppf(shares)) * below[-1] / height) ** 2


def _along(element: Parameter, coordinates: Array) -> tuple[Array, Array, Array]:
    pair, slopes = jax.jvp(element.constrain, (coordinates,), (jnp.ones_like(coordinates),))
    return *pair, slopes[0]
