"""The paper's analyses of fitted noise and bias."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtri

from jaxcode.analysis.conditions import conditions_of
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.execution.compiling import compiled
from jaxcode.results.result import Result
from jaxcode.tasks.comparison import Comparison
from jaxcode.tasks.task import CURVE_POINTS

MOST_GAIN_ERROR = 0.25
MOST_NOISE = 0.1
"""The largest typical noise, as a share of the range, that still counts as small."""


class Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    mean_slope: np.ndarray
    variance_slope: np.ndarray


def _moments(task: Comparison, x: jax.Array) -> Any:
    return jax.jvp(task.moments, (x,), (jnp.ones_like(x),))


def moments(task: Any, x: np.ndarray) -> Moments:
    """m(x), s²(x) and their slopes, interpolated from one grid so that one compilation serves."""
    if not isinstance(task, Comparison):
        raise InputError("This analysis needs one of the six small-noise comparison models.")
    grid = np.linspace(*task.transform.range, 20 * (CURVE_POINTS - 1) + 1)
    return Moments(
        *(np.interp(x, grid, y) for y in jax.tree.leaves(compiled(_moments)(task, grid)))
    )


def _grid(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """Points across the range, and the stimuli's density at each."""
    x, stimuli = np.linspace(*trials.range, CURVE_POINTS), trials.stimuli
    density, edges = np.histogram(
        stimuli, min(15, len(np.unique(stimuli))), trials.range, density=True
    )
    return x, np.interp(x, (edges[1:] + edges[:-1]) / 2, density)


def implied_prior(result: Result) -> pd.DataFrame:
    """The prior s^-(p+1) that the fitted noise s implies.

    Args:
        result: A fit or a posterior of a small-noise comparison model.

    Returns:
        By condition, that beside the `true_prior`, and the noise that each implies.

    Example:
        >>> priors = jc.analysis.implied_prior(fit)
    """
    tables = []
    for label, task, trials in conditions_of(result, result.trials):
        (x, density), p = _grid(trials), float(task.p.value)
        noise = np.sqrt(moments(task, x).variance)
        implied = noise ** -(p + 1)
        efficient = np.where(density > 0, density, np.nan) ** (-1 / (p + 1))
        scale = np.exp(np.nansum(density * np.log(noise / efficient)) / density.sum())
        columns = {"condition": label, "x": x, "noise": noise, "efficient_noise": scale * efficient}
        priors = {"implied_prior": implied / np.trapezoid(implied, x), "true_prior": density}
        tables.append(pd.DataFrame(columns | priors))
    return pd.concat(tables, ignore_index=True)


def typical_noise(result: Result) -> float:
    """The median noise of the stimuli shown, as a share of the range."""
    some = result.trials.thinned(20_000)
    parts = [moments(task, own.stimuli).variance for _, task, own in conditions_of(result, some)]
    return float(np.sqrt(np.median(np.concatenate(parts))) / np.ptp(result.trials.range))


def law_of_perception(general: Result, p: float) -> pd.DataFrame:
    """A free transform's bias, a·m + b - x, beside the efficient-coding bias of its own noise.

    Args:
        general: A fit of the `general` model.
        p: From a fit of `efficient`.

    Returns:
        By condition, `bias` and `from_noise`, with the scale `a` that matches them best.

    Example:
        >>> general = jc.fit(jc.models.general(trials.range, 3, 3), trials)
        >>> law = jc.analysis.law_of_perception(general, p=0.7)
    """
    found = conditions_of(general, general.trials)
    return pd.concat(
        [_law(label, task, trials, p) for label, task, trials in found], ignore_index=True
    )


def _law(label: str, task: Any, trials: Trials, p: float) -> pd.DataFrame:
    x, density = _grid(trials)
    fine = np.linspace(*trials.range, 2001)
    least = fine[np.argmin(moments(task, fine).variance), None]
    here, there, interior = moments(task, x), moments(task, least), fine[0] < least[0] < fine[-1]

    def sides(a: float) -> tuple[np.ndarray, np.ndarray]:
        bias, predicted = a * here.mean - x, (1 - p) / 2 * a**2 * here.variance_slope
        # Where the noise has no minimum, neither side vanishes, and their means are matched.
        shift = (
            a * there.mean - least if interior else np.average(bias - predicted, weights=density)
        )
        return bias - shift, predicted

    def mismatch(log_a: float) -> float:
        bias, predicted = sides(np.exp(log_a))
        return float(
            density @ (bias - predicted) ** 2 / (density @ (bias**2 + predicted**2) + 1e-300)
        )

    start = min(np.linspace(-3, 4, 71), key=mismatch)
    best: Any = scipy.optimize.minimize_scalar(mismatch, bounds=(start - 0.1, start + 0.1))
    bias, predicted = sides(np.exp(best.x))
    columns = {"condition": label, "x": x, "bias": bias, "from_noise": predicted}
    return pd.DataFrame(columns | {"a": np.exp(best.x), "mismatch": best.fun})


def thresholds(result: Result, success: float = 0.75) -> pd.DataFrame:
    """Discrimination thresholds, and the bias that the law of perception derives from them.

    Args:
        result: A fit or a posterior of a small-noise comparison model.
        success: The rate of right answers at the threshold.

    Returns:
        By condition and stimulus, both of those and whether the law `holds` there.

    Example:
        >>> table = jc.analysis.thresholds(fit, success=0.8)
    """
    tables, z = [], np.sqrt(2) * ndtri(success)
    for label, task, trials in conditions_of(result, result.trials):
        x, p = _grid(trials)[0], float(task.p.value)
        mean, variance, gain, _ = moments(task, x)
        threshold = z * np.sqrt(variance) / np.where(gain > 0, gain, np.nan)
        columns = {
            "condition": label,
            "x": x,
            "threshold": threshold,
            "gain": gain,
            "bias": mean - x,
        }
        law = (1 - p) / 2 * np.gradient(threshold**2, x) / z**2
        holds = np.abs(gain - 1) < MOST_GAIN_ERROR
        tables.append(pd.DataFrame(columns | {"bias_from_threshold": law, "holds": holds}))
    return pd.concat(tables, ignore_index=True)


def subject_summary(per_subject: Result) -> pd.DataFrame:
    """How many subjects are noisier on the upper half of the range.

    Args:
        per_subject: A per-subject fit of `efficient`.

    Returns:
        That share by condition, with the quartiles of p.

    Example:
        >>> each = jc.fit(fit.model, trials, "prior", per_subject=True, priors=True)
        >>> summary = jc.analysis.subject_summary(each)
    """
    noise = per_subject.curves[per_subject.curves["curve"] == "noise"]
    half = np.sign(np.round(2 * (noise["x"] - noise["x"].min()) / np.ptp(noise["x"]) - 1, 9))
    rise = (noise["value"] * half).groupby([noise["condition"], noise["subject"]]).sum()
    groups = (rise > 0).groupby("condition")
    table = pd.DataFrame({"subjects": groups.size(), "noisier_above": groups.mean()}).reset_index()
    p = per_subject.parameters["estimate"][per_subject.parameters["name"] == "p"]
    return table.assign(p_median=p.median(), p_lower=p.quantile(0.25), p_upper=p.quantile(0.75))
