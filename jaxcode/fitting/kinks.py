"""Errors at an optimum that sits on a kink, such as a mode decoder leaves in the likelihood.

The curvature there says nothing of the likelihood a step away, so steps are taken to check it.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from jaxcode.fitting.jobs import Job, solve
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel

Root = Float[np.ndarray, "position axis"]
Bend = Float[np.ndarray, "axis axis"]
LONGEST_STEP, MOST_ROUNDS = 0.5, 4
SLACK = 0.4
"""The least share of the promised fall in the likelihood that a step must meet with."""


def borne_out(
    bound: BoundModel, points: Float[np.ndarray, "unit position"], roots: Mapping[int, Root]
) -> dict[int, Root]:
    """A wider root of the covariance, for each unit whose own a step does not bear out."""
    steps, wider = dict(roots), {}
    for _ in range(MOST_ROUNDS):
        shares = {
            unit: np.minimum(1, LONGEST_STEP / np.linalg.norm(root, axis=0))
            for unit, root in steps.items()
        }
        taken, steps = {unit: steps[unit] * shares[unit] for unit in steps}, {}
        for unit, bend in _bends(bound, points, taken).items():
            slack = (np.diag(bend) < SLACK) & (shares[unit] == 1)
            if slack.any():
                steps[unit] = taken[unit] * np.where(slack, np.diag(bend).clip(1 / 25) ** -0.5, 1)
            if slack.any() or unit in wider:
                wider[unit] = taken[unit] @ _inverse_root(bend)
    return wider


def _bends(bound: BoundModel, points: np.ndarray, steps: Mapping[int, Root]) -> dict[int, Bend]:
    """The loss's mean curvature over each pair of steps. A unit whose solve fails is left out."""
    moves = {
        u: bound.padded(np.vstack([0 * root.T[:1], root.T, -root.T])) for u, root in steps.items()
    }
    weights = bound.blocks.weights()
    jobs = [Job(u, weights, points[u] + move) for u in moves for move in moves[u]]
    # An optimiser's first turn only evaluates, and is compiled already.
    evaluated, bends = iter(solve(bound, jobs, 0.0, Optimiser(max_steps=1))), {}
    for unit, root in steps.items():
        here, *around = (next(evaluated) for _ in moves[unit])
        rises = np.reshape([each.loss - here.loss for each in around], (2, -1)).sum(0)
        up, down = np.split(np.stack([each.gradient[: len(root)] for each in around]), 2)
        bend = ((up - down) @ root + root.T @ (up - down).T) / 4
        np.fill_diagonal(bend, rises)
        if np.isfinite(bend).all():
            bends[unit] = bend
    return bends


def _inverse_root(bend: Bend) -> Bend:
    strength, directions = np.linalg.eigh(bend)
    if strength.min() > 0:
        return directions / np.sqrt(strength)
    # A step that ended on another kink has a wild slope, but its rise still holds.
    return np.diag(np.diag(bend).clip(1e-4) ** -0.5)
