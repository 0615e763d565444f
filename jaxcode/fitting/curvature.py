"""The loss's curvature at an optimum, from differences of the gradient that the fit compiled."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcode.fitting.jobs import Jobs, solve
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.runtime import single_precision

Steps = Float[np.ndarray, "position axis"]
Bend = Float[np.ndarray, "axis axis"]
SHORT_STEPS = 0.1, 0.01
"""Their length in standard errors, and their greatest length in coordinates."""
SINGLE_STEPS = 0.5, 0.15
"""In single precision, rounding swamps shorter steps. A curved ridge spoils longer ones."""
LONGEST_STEP, MOST_ROUNDS = 0.5, 4
SLACK = 0.7
"""The least share of the promised fall in the likelihood that a step must meet with."""


class Curvature(NamedTuple):
    """Of one unit's loss. Both are NaN where it cannot be computed."""

    gradient: Float[np.ndarray, " position"]
    hessian: Float[np.ndarray, "position position"]


class Surface(NamedTuple):
    """Each unit's loss around its point. `bound` may stand in for a `finer` grid."""

    bound: BoundModel
    points: Points
    optimiser: Optimiser
    finer: BoundModel | None = None

    def _evaluate(self, moves: Mapping[int, Steps]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The losses and gradients at the point, and then after each move."""
        counts = np.array([own.shape[1] + 1 for own in moves.values()], int)
        unit, firsts = np.repeat(np.array(list(moves), int), counts), np.cumsum(counts) - counts
        points = self.points[unit]
        for first, own in zip(firsts, moves.values(), strict=True):
            points[first + 1 : first + 1 + own.shape[1], : len(own)] += own.T
        # An optimiser's first turn only evaluates.
        ends = solve(self.bound, Jobs(unit, points), 0.0, self.optimiser._replace(max_steps=1))
        gradients = np.where(np.isfinite(ends.loss)[:, None], ends.gradient, np.nan)
        rows = map(slice, firsts, firsts + counts)
        return {
            unit: (ends.loss[own], gradients[own, : len(moves[unit])])
            for unit, own in zip(moves, rows, strict=True)
        }

    def curvatures(self, information: Float[np.ndarray, "unit p p"]) -> list[Curvature]:
        sizes = enumerate(self.bound.coefficients.sizes)
        axes = {unit: short_steps(information[unit, :size, :size]) for unit, size in sizes}
        moves = {unit: np.hstack([x, -x, 2 * x, -2 * x]) for unit, x in axes.items()}
        curvatures, missing = [], self.finer and self._missing_curvature(self.finer, axes)
        for unit, (_, gradients) in self._evaluate(moves).items():
            up, down, far_up, far_down = np.split(gradients[1:], 4)
            # With three points, a curved ridge would pass for curvature along it.
            change = (8 * (up - down) - far_up + far_down) / 12
            if missing is not None:
                change += missing[unit, : len(up), : len(up)] @ np.linalg.inv(axes[unit])
            hessian = np.linalg.solve(axes[unit].T, change)
            curvatures.append(Curvature(gradients[0], (hessian + hessian.T) / 2))
        return curvatures

    def _missing_curvature(
        self, finer: BoundModel, axes: Mapping[int, Steps]
    ) -> Float[np.ndarray, "unit axis axis"]:
        """What the finer grid adds along the axes, from second differences of its excess loss."""
        coarse, count = self.bound, 1 + self.bound.coefficients.sizes.max()
        steps, excess = np.zeros((count, *self.points.shape)), np.zeros((len(axes), count, count))
        for unit, own in axes.items():
            steps[1 : len(own) + 1, unit, : len(own)] = own.T

        first, second = np.triu_indices(count)
        estimates = coarse.estimates(self.points + steps[first] + steps[second])
        both = (each.pointwise_by_draw(estimates) for each in (coarse, finer))
        unit = coarse.coefficients.unit_of_trial
        for i, j, rough, fine in zip(first, second, *both, strict=True):
            excess[:, i, j] = excess[:, j, i] = np.bincount(unit, rough - fine)
        return excess[:, 1:, 1:] - excess[:, :1, 1:] - excess[:, 1:, :1] + excess[:, :1, :1]

    def borne_out(self, roots: Mapping[int, Steps]) -> dict[int, Steps]:
        """A wider root of the covariance, for each unit whose own a whole step does not bear out.

        At a kink, such as a mode decoder leaves, the curvature says nothing of a step away.
        """
        steps, wider = dict(roots), {}
        for _ in range(MOST_ROUNDS):
            shares = {
                unit: np.minimum(1, LONGEST_STEP / np.linalg.norm(root, axis=0))
                for unit, root in steps.items()
            }
            taken, steps = {unit: steps[unit] * shares[unit] for unit in steps}, {}
            for unit, bend in self._bends(taken).items():
                slack = (np.diag(bend) < SLACK) & (shares[unit] == 1)
                if slack.any():
                    stretch = np.where(slack, np.diag(bend).clip(1 / 25) ** -0.5, 1)
                    steps[unit] = taken[unit] * stretch
                if slack.any() or unit in wider:
                    wider[unit] = taken[unit] @ _inverse_root(bend)
        return wider

    def _bends(self, steps: Mapping[int, Steps]) -> dict[int, Bend]:
        """The mean curvature over each pair of steps. A unit whose solve fails is left out."""
        moves, bends = {unit: np.hstack([x, -x]) for unit, x in steps.items()}, {}
        for unit, (losses, gradients) in self._evaluate(moves).items():
            if np.isfinite(gradients).all():
                change = np.subtract(*np.split(gradients[1:], 2)) @ steps[unit]
                bends[unit] = (change + change.T) / 4
                np.fill_diagonal(bends[unit], np.reshape(losses[1:] - losses[0], (2, -1)).sum(0))
        return bends


def short_steps(information: Float[np.ndarray, "position position"]) -> Steps:
    """They follow the information's axes, so that a steep one does not blur a shallow one."""
    strength, directions = np.linalg.eigh(np.nan_to_num(information, posinf=0, neginf=0))
    step, longest = SINGLE_STEPS if single_precision() else SHORT_STEPS
    return directions * np.minimum(longest, step / strength.clip(1) ** 0.5)


def _inverse_root(bend: Bend) -> Bend:
    strength, directions = np.linalg.eigh(bend)
    if strength.min() > 0:
        return directions / np.sqrt(strength)
    # A step that ended on another kink has a wild slope, but its rise still holds.
    return np.diag(np.diag(bend).clip(1e-4) ** -0.5)
