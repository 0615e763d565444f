"""The errors of a pooled fit, whose subjects differ and may be few."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcode.effects.coefficients import Coefficients

BySubject = Float[np.ndarray, "subject coefficient"]
UNCLUSTERED = 1e12
"""Degrees of freedom at which Student's t is the normal distribution."""


def _trial_shares(coefficients: Coefficients) -> BySubject:
    """Each subject's share of the trials that use a coefficient."""
    trials, cells = coefficients.trials, coefficients.cells
    counts = np.zeros((len(trials.subjects), len(cells)))
    np.add.at(counts, (trials.subject_index, cells.of_trial), trials.weight)
    uses = np.zeros((len(cells), len(coefficients) + 1))
    uses[np.arange(len(cells))[:, None], coefficients.index] = 1
    return counts @ uses[:, :-1] / (counts @ uses[:, :-1]).sum(0)


def _leverages(
    coefficients: Coefficients,
) -> Iterator[
    tuple[Int[np.ndarray, " column"], np.ndarray, Float[np.ndarray, "subject column column"]]
]:
    """For each formula's rows: what whitens its columns, and each subject's share of those."""
    trials = coefficients.trials
    for rows, _, standard, trial in coefficients.designs():
        weighted = standard * np.sqrt(trials.weight[trial])[:, None]
        gram = weighted.T @ weighted
        whitening = np.linalg.inv(
            np.linalg.cholesky(gram + 1e-12 * gram.trace() * np.eye(len(gram)))
        )
        leverage = np.zeros((len(trials.subjects), *gram.shape))
        for subject, own in pd.Series(trial).groupby(trials.subject_index[trial]).indices.items():
            leverage[subject] = whitening @ weighted[own].T @ weighted[own] @ whitening.T
        yield rows.index.to_numpy(), whitening, leverage


def subject_shares(coefficients: Coefficients) -> BySubject:
    """Each subject's share of what the design tells about each estimate."""
    shares, scaling = _trial_shares(coefficients), coefficients.scaling()
    for rows, whitening, leverage in _leverages(coefficients):
        directions = scaling[rows][:, rows].toarray() @ whitening.T
        parts = np.sum(directions @ leverage * directions, axis=2)
        shares[:, rows] = np.where(parts > 1e-9 * parts.sum(0), parts / parts.sum(0), 0)
    return shares


def clustered(
    root: Float[np.ndarray, "coefficient root"], scores: BySubject, coefficients: Coefficients
) -> Float[np.ndarray, "coefficient root"]:
    """The sandwich estimate, never narrower than the curvature's: few subjects would shrink it.

    A fit is drawn toward each subject by that subject's leverage, which hides as much scatter.
    """
    shares = _trial_shares(coefficients)
    residuals = (scores - shares * scores.sum(0)) / np.sqrt(np.maximum(1 - shares, 1e-9))
    for rows, whitening, leverage in _leverages(coefficients):
        white = scores[:, rows] @ whitening.T
        hidden, axes = np.linalg.eigh(leverage)
        restoring = axes / np.sqrt(np.maximum(1 - hidden, 1e-9))[:, None] @ axes.mT
        white = (restoring @ (white - leverage @ white.sum(0))[..., None])[..., 0]
        residuals[:, rows] = np.linalg.solve(whitening, white.T).T
    whitened = residuals @ root
    variances, directions = np.linalg.eigh(whitened.T @ whitened)
    return root @ directions * np.sqrt(np.maximum(variances, 1))


def degrees_of_freedom(shares: BySubject) -> Float[np.ndarray, " coefficient"]:
    """For Student's t: the subjects who inform an estimate, less one.

    Subjects with unequal shares count as fewer. One alone has no scatter to allow for.
    """
    subjects = np.maximum(1 / np.sum(shares**2, axis=0).clip(1e-12), 2)
    return np.where((shares > 0).sum(0) > 1, subjects - 1, UNCLUSTERED)
