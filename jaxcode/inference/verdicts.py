"""Whether one unit's optimum can be trusted, and how uncertain it is."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from jaxcode.inference.clustering import clustered, subject_shares
from jaxcode.inference.curvature import Curvature
from jaxcode.inference.density import PULL, leash
from jaxcode.inference.identifiability import (
    Weakness,
    find_weaknesses,
    null_space,
    root_of_inverse,
    without_weak,
)
from jaxcode.inference.kinks import borne_out
from jaxcode.inference.levels import level_names
from jaxcode.inference.problem import Problem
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


def judge(problem: Problem, points: np.ndarray, curvature: Curvature) -> list[Verdict]:
    table = problem.levels.table
    everyone = (
        np.array(level_names(table), object),
        problem.bounds,
        problem.limits,
        table["smoothing"].to_numpy(),
    )
    ends = np.cumsum(problem.sizes)
    unit_of_trial = problem.levels.unit_of_trial
    verdicts = []
    for unit, rows in pd.Series(unit_of_trial).groupby(unit_of_trial).indices.items():
        size = problem.sizes[unit]
        levels = [each[ends[unit] - size : ends[unit]] for each in everyone]
        verdicts.append(_judge(problem, unit, rows, levels, points[unit, :size], curvature))
    if not problem.task.smooth:
        roots = {u: own.root for u, own in enumerate(verdicts) if own.converged and own.root.size}
        for unit, root in borne_out(problem, points, roots).items():
            verdicts[unit] = verdicts[unit]._replace(root=root)
    if not problem.per_subject and len(curvature.subject_scores) > 1 and verdicts[0].root.size:
        scores = curvature.subject_scores[:, : problem.sizes[0]]
        root = clustered(verdicts[0].root, scores, subject_shares(problem))
        verdicts[0] = verdicts[0]._replace(root=root)
    return verdicts


def _judge(
    problem: Problem,
    unit: int,
    rows: np.ndarray,
    levels: list[Any],
    point: np.ndarray,
    curvature: Curvature,
) -> Verdict:
    size, (names, bounds, limits, smoothing) = len(point), levels
    pull = leash(point, problem.reach[unit, :size])[1]
    gradient = curvature.gradient[unit, :size] + pull
    stiffness = (pull != 0) * PULL * (1 - (pull / PULL) ** 2) ** 1.5
    hessian = curvature.hessian[unit, :size, :size] + np.diag(stiffness)
    information = curvature.information[unit, :size, :size] + np.diag(smoothing * 1.0)
    failed = curvature.status[rows]
    numbers = (curvature.pointwise[rows], gradient, hessian, information)
    if failed.any() or not all(np.isfinite(each).all() for each in numbers):
        cause = Status(failed.max()).message if failed.any() else "the likelihood is not finite"
        return Verdict(False, np.zeros((size, 0)), np.eye(size), [f"The fit failed: {cause}."])

    failures, notes = [], []
    if np.ptp(problem.trials.response[rows]) == 0:
        habit = "There is one trial" if len(rows) == 1 else "Every response is the same"
        (notes if problem.penalised else failures).append(f"{habit}, so the data settle little.")
    information = without_weak(information, np.flatnonzero(pull))
    for weakness in find_weaknesses(information):
        sound, text = _describe(weakness, point, names, bounds, limits)
        (notes if sound else failures).append(text)

    null = np.zeros((size, 0)) if problem.penalised else null_space(information)
    root = root_of_inverse(hessian, null)
    gain = np.sum((gradient @ root) ** 2) / 2 + np.abs(gradient @ null).sum()
    saddle = np.diag(root.T @ hessian @ root).min(initial=1) < 0
    if (gain > GAIN_LEFT or saddle) and not failures:
        failures.append("The fit has not converged: it stopped short of a maximum.")
    return Verdict(not failures, root, null, list(dict.fromkeys(failures + notes)))


def _describe(
    weakness: Weakness,
    point: Float[np.ndarray, " position"],
    names: Shaped[np.ndarray, " position"],
    bounds: Float[np.ndarray, "position 2"],
    limits: Shaped[np.ndarray, " position"],
) -> tuple[bool, str]:
    """Whether a fit with this weakness has converged, and the weakness in words."""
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
