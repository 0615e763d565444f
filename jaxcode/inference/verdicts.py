"""Whether one unit's optimum can be trusted, and how uncertain it is."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.inference.curvature import Curvature
from jaxcode.inference.identifiability import (
    find_weaknesses,
    null_space,
    root_of_inverse,
)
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
        table["smoothing"].to_numpy(),
    )
    ends = np.cumsum(problem.sizes)
    unit_of_trial = problem.levels.unit_of_trial
    verdicts = []
    for unit, rows in pd.Series(unit_of_trial).groupby(unit_of_trial).indices.items():
        size = problem.sizes[unit]
        levels = [each[ends[unit] - size : ends[unit]] for each in everyone]
        verdicts.append(_judge(problem, unit, rows, levels, points[unit, :size], curvature))
    return verdicts


def _judge(
    problem: Problem,
    unit: int,
    rows: np.ndarray,
    levels: list[Any],
    point: np.ndarray,
    curvature: Curvature,
) -> Verdict:
    size, (names, bounds, smoothing) = len(point), levels
    gradient, hessian = curvature.gradient[unit, :size], curvature.hessian[unit, :size, :size]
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
    for weakness in find_weaknesses(information):
        first, far = weakness.involved[0], [i for i in weakness.involved if abs(point[i]) > FAR]
        limit = bounds[first, int(point[first] > 0)]
        adrift = weakness.undetermined and first in far
        if adrift and (np.isinf(limit) or len(far) > 1):
            # Parameters that vanish together leave only their ratio, which is another model.
            moving = f"{' and '.join(names[far[:3]])} {'run' if len(far) > 1 else 'runs'} away"
            failures.append(
                f"The fit has not converged: {moving}. Add the weak priors (--map), fix a "
                "parameter, or try another model."
            )
        elif adrift and abs(point[first]) > AT_BOUND:
            notes.append(f"{names[first]} sits on its bound, {limit:g}.")
        else:
            notes.append(weakness.describe(names))

    null = np.zeros((size, 0)) if problem.penalised else null_space(information)
    root = root_of_inverse(hessian, null)
    gain = np.sum((gradient @ root) ** 2) / 2 + np.abs(gradient @ null).sum()
    saddle = np.diag(root.T @ hessian @ root).min(initial=1) < 0
    if (gain > GAIN_LEFT or saddle) and not failures:
        failures.append("The fit has not converged: it stopped short of a maximum.")
    if not problem.per_subject and len(curvature.subject_scores) > 1:
        root = _clustered(root, curvature.subject_scores[:, :size])
    return Verdict(not failures, root, null, failures + notes)


def _clustered(root: np.ndarray, scores: Float[np.ndarray, "subject position"]) -> np.ndarray:
    """The sandwich estimate, never narrower than the curvature's: few subjects would shrink it."""
    whitened = (scores - scores.mean(0)) @ root
    spread, directions = np.linalg.eigh(whitened.T @ whitened * len(scores) / (len(scores) - 1))
    return root @ directions * np.sqrt(np.maximum(spread, 1))
