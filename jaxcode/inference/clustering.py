"""The errors of a pooled fit, whose subjects differ and may be few."""

import numpy as np
import scipy.special
from jaxtyping import Float

from jaxcode.inference.problem import Problem

Shares = Float[np.ndarray, "subject level"]


def subject_shares(problem: Problem) -> Shares:
    """Each subject's share of the trials that a level affects."""
    levels, trials = problem.levels, problem.trials
    counts = np.zeros((len(trials.subjects), len(levels.cells)))
    np.add.at(counts, (trials.subject_index, levels.cell_of_trial), 1)
    cell, slot = np.nonzero(levels.index >= 0)
    affects = np.zeros((len(levels.cells), len(levels.table)))
    affects[cell, levels.index[cell, slot]] = 1
    return counts @ affects / (counts @ affects).sum(0)


def clustered(
    root: Float[np.ndarray, "level root"],
    scores: Float[np.ndarray, "subject level"],
    shares: Shares,
) -> Float[np.ndarray, "level root"]:
    """The sandwich estimate, never narrower than the curvature's: few subjects would shrink it.

    A fit is drawn toward each subject by that subject's share, which hides as much of the scatter.
    """
    residuals = (scores - shares * scores.sum(0)) / np.sqrt(np.maximum(1 - shares, 1e-9))
    whitened = residuals @ root
    spread, directions = np.linalg.eigh(whitened.T @ whitened)
    return root @ directions * np.sqrt(np.maximum(spread, 1))


def interval_factors(problem: Problem) -> Float[np.ndarray, " level"]:
    """The standard errors that a 95% interval reaches: Student's t, on subjects less one.

    Subjects with unequal numbers of trials count as fewer. One alone has no scatter to allow for.
    """
    freedom = np.full(len(problem.levels.table), np.inf)
    if not problem.per_subject:
        shares = subject_shares(problem)
        subjects = np.maximum(1 / np.sum(shares**2, axis=0), 2)
        freedom = np.where((shares > 0).sum(0) > 1, subjects - 1, np.inf)
    return scipy.special.stdtrit(np.minimum(freedom, 1e12), 0.975)
