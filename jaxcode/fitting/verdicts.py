"""Whether one unit's optimum can be trusted, and how uncertain it is."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.effects.clustering import clustered
from jaxcode.effects.coefficients import display_names
from jaxcode.fitting.curvature import Curvature, Surface
from jaxcode.fitting.identifiability import (
    Weakness,
    find_weaknesses,
    null_space,
    root_of_inverse,
    without_weak,
)
from jaxcode.likelihood.objective import leash
from jaxcode.likelihood.scores import Scores
from jaxcode.numerics.status import Status

GAIN_LEFT = 1e-3
FAR, AT_BOUND = 4.0, 7.0
"""Distances from the start, in fitting coordinates."""


class Verdict(NamedTuple):
    """The covariance is `root · rootᵀ`, and `null` spans the directions that it leaves out."""

    converged: bool
    root: Float[np.ndarray, "position root"]
    null: Float[np.ndarray, "position direction"]
    notes: list[str]


class _Coefficients(NamedTuple):
    """What a verdict's words need to know about one unit's coefficients."""

    names: np.ndarray
    bounds: Float[np.ndarray, "position 2"]
    limits: np.ndarray
    smoothing: np.ndarray


def judge(surface: Surface, scores: Scores) -> list[Verdict]:
    bound, points = surface.bound, surface.points
    curvatures = surface.curvatures(scores.information)
    coefficients, verdicts = bound.coefficients, []
    names, table = np.array(display_names(coefficients.table), object), coefficients.table
    columns = (
        names,
        table[["low", "high"]].to_numpy(),
        *map(coefficients.column, ("limit", "smoothing")),
    )
    sizes, unit_of_trial = coefficients.sizes, coefficients.unit_of_trial
    firsts, outcomes = np.cumsum(sizes) - sizes, bound.trials.outcomes
    for unit, rows in pd.Series(unit_of_trial).groupby(unit_of_trial).indices.items():
        described = _Coefficients(*(x[firsts[unit] : firsts[unit] + sizes[unit]] for x in columns))
        verdicts.append(
            _judge(
                surface,
                unit,
                rows,
                outcomes,
                described,
                points[unit, : sizes[unit]],
                scores,
                curvatures[unit],
            )
        )
    if not bound.task.smooth:
        roots = {
            u: each.root for u, each in enumerate(verdicts) if each.converged and each.root.size
        }
        for unit, root in surface.borne_out(roots).items():
            verdicts[unit] = verdicts[unit]._replace(root=root)
    if not bound.per_subject and len(scores.by_subject) > 1 and verdicts[0].root.size:
        root = clustered(verdicts[0].root, scores.by_subject[:, : sizes[0]], coefficients)
        verdicts[0] = verdicts[0]._replace(root=root)
    return verdicts


def _judge(
    surface: Surface,
    unit: int,
    rows: np.ndarray,
    outcomes: tuple[np.ndarray, np.ndarray],
    coefficients: _Coefficients,
    point: np.ndarray,
    scores: Scores,
    curvature: Curvature,
) -> Verdict:
    bound, size, smoothing = surface.bound, len(point), coefficients.smoothing
    pull = leash(point, bound.reach[unit, :size])[1]
    gradient, hessian = curvature
    information = scores.information[unit, :size, :size] + np.diag(smoothing * 1.0)
    failed, numbers = scores.status[rows], (scores.pointwise[rows], *curvature, information)
    if failed.any() or not all(np.isfinite(each).all() for each in numbers):
        cause = Status(failed.max()).message if failed.any() else "the likelihood is not finite"
        return Verdict(False, np.zeros((size, 0)), np.eye(size), [f"The fit failed: {cause}."])

    failures, notes = [], []
    responses, counts = (each[:, rows] for each in outcomes)
    if not np.ptp(responses[counts > 0], axis=0).any():
        habit = "There is one trial" if counts.sum() == 1 else "Every response is the same"
        (notes if bound.penalised else failures).append(f"{habit}, so the data settle little.")
    information = without_weak(information, np.flatnonzero(pull))
    for weakness in find_weaknesses(information):
        sound, text = _describe(weakness, point, coefficients)
        (notes if sound else failures).append(text)

    null = np.zeros((size, 0)) if bound.penalised else null_space(information)
    root = root_of_inverse(hessian, null)
    gain = np.sum((gradient @ root) ** 2) / 2 + np.abs(gradient @ null).sum()
    saddle = np.diag(root.T @ hessian @ root).min(initial=1) < 0
    if saddle and not (failures or bound.task.smooth):
        longer = surface.over_whole_steps(unit, root, GAIN_LEFT)
        root, saddle = (root, True) if longer is None else (longer, False)
    if (gain > GAIN_LEFT or saddle) and not failures:
        failures.append("The fit has not converged: it stopped short of a maximum.")
    return Verdict(not failures, root, null, list(dict.fromkeys(failures + notes)))


def _describe(
    weakness: Weakness, point: Float[np.ndarray, " position"], coefficients: _Coefficients
) -> tuple[bool, str]:
    """Whether a fit with this weakness has converged, and the weakness in words."""
    names, bounds, limits, _ = coefficients
    first, far = weakness.involved[0], [i for i in weakness.involved if abs(point[i]) > FAR]
    if not (weakness.undetermined and far and (first in far or all(limits[far]))):
        return True, weakness.describe(names)
    first = far[0]
    bound, listed = bounds[first, int(point[first] > 0)], " and ".join(names[far[:3]])
    if len(far) == 1 and np.isfinite(bound):
        on_bound = f"{listed} sits on its bound, {bound:g}."
        return True, on_bound if abs(point[first]) > AT_BOUND else weakness.describe(names)
    if len(far) == 1 and limits[first]:
        along = " and ".join(names[[i for i in weakness.involved if i != first][:3]])
        dragged = f" The value of {along} follows it, and means little alone." * bool(along)
        return True, f"{listed} sits on its bound, {bound:g}, where {limits[first]}.{dragged}"
    if all(limits[far]):
        return True, (
            f"{listed} sit on their bounds together, so their own values mean nothing. Report "
            "what the model predicts, or add the weak priors (--map)."
        )
    # Other parameters that vanish together leave only their ratio, which is another model.
    return False, (
        f"The fit has not converged: {listed} {'run' if len(far) > 1 else 'runs'} away. Add the "
        "weak priors (--map), fix a parameter, or try another model."
    )
