"""The loss's curvature at an optimum, from differences of the gradient that the fit compiled."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcode.fitting.jobs import Jobs, evaluate
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.runtime import single_precision

Steps = Float[np.ndarray, "*unit position axis"]
Bend = Float[np.ndarray, "*unit axis axis"]
Units = Int[np.ndarray, " unit"]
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


@dataclasses.dataclass(frozen=True)
class Surface:
    """Each unit's loss around its point. The optimiser has been compiled for the `bound`."""

    bound: BoundModel
    points: Points
    optimiser: Optimiser

    def losses(self, jobs: Jobs) -> tuple[np.ndarray, np.ndarray]:
        """At the jobs' starts, with their gradients."""
        ends = evaluate(self.bound, jobs, self.optimiser)
        return ends.loss, ends.gradient

    def missing_curvature(self, axes: Steps) -> Bend:
        """What the `losses` lack along some axes, where they stand in for a finer grid's."""
        return np.zeros(axes.shape)

    def _evaluate(self, units: Units, moves: Steps) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's losses and gradients at its point, and then after each move."""
        count, size = moves.shape[2] + 1, moves.shape[1]
        points = self.points[units, None].repeat(count, axis=1)
        points[:, 1:, :size] += moves.mT
        losses, gradients = self.losses(Jobs(units.repeat(count), np.concatenate(points)))
        gradients = np.where(np.isfinite(losses)[:, None], gradients[:, :size], np.nan)
        return losses.reshape(-1, count), gradients.reshape(len(units), count, size)

    def curvatures(self, information: Float[np.ndarray, "unit p p"]) -> list[Curvature]:
        sizes, curvatures = self.bound.coefficients.sizes, {}
        alike = {size: np.flatnonzero(sizes == size) for size in np.unique(sizes)}
        axes = np.zeros((len(sizes), sizes.max(), sizes.max()))
        for size, units in alike.items():
            axes[units, :size, :size] = short_steps(information[units, :size, :size])
        missing = self.missing_curvature(axes)
        for size, units in alike.items():
            x = axes[units, :size, :size]
            gradients = self._evaluate(units, np.concatenate([x, -x, 2 * x, -2 * x], axis=2))[1]
            up, down, far_up, far_down = np.split(gradients[:, 1:], 4, axis=1)
            # With three points, a curved ridge would pass for curvature along it.
            change = (8 * (up - down) - far_up + far_down) / 12
            change += missing[units, :size, :size] @ np.linalg.inv(x)
            hessian = np.linalg.solve(x.mT, change)
            each = map(Curvature, gradients[:, 0], (hessian + hessian.mT) / 2)
            curvatures.update(zip(units, each, strict=True))
        return [curvatures[unit] for unit in range(len(sizes))]

    def borne_out(self, roots: Mapping[int, Steps]) -> dict[int, Steps]:
        """A wider root of the covariance, for each unit whose own a whole step does not bear out.

        At a kink, such as a mode decoder leaves, the curvature says nothing of a step away.
        """
        wider = {}
        for shape in dict.fromkeys(root.shape for root in roots.values()):
            units = [unit for unit, root in roots.items() if root.shape == shape]
            wider |= self._widen(np.array(units), np.stack([roots[unit] for unit in units]))
        return wider

    def over_whole_steps(self, unit: int, root: Steps, negligible: float) -> Steps | None:
        """The covariance's root from long steps alone, or None if one of them lowers the loss.

        Between two kinks, a maximum can look like a saddle.
        """
        units, steps = np.array([unit]), (root * _shares(root))[None]
        moves = np.concatenate([steps * length for length in (1, -1, 0.3, -0.3)], axis=2)
        losses, bend = self._evaluate(units, moves)[0][0], self._bends(units, steps)[0]
        sound = np.isfinite(bend).all() and losses.min() > losses[0] - negligible
        return steps[0] @ _inverse_root(bend) if sound else None

    def _widen(self, units: Units, steps: Steps) -> dict[int, Steps]:
        wider = {}
        for turn in range(MOST_ROUNDS):
            shares = _shares(steps)
            bends = self._bends(units, steps := steps * shares[:, None])
            rise, solved = np.diagonal(bends, axis1=1, axis2=2), np.isfinite(bends).all((1, 2))
            slack = (rise < SLACK) & (shares == 1)
            again = solved & slack.any(1)
            for n in np.flatnonzero(solved if turn else again).tolist():
                wider[int(units[n])] = steps[n] @ _inverse_root(bends[n])
            stretch = np.where(slack, rise.clip(1 / 25) ** -0.5, 1)
            units, steps = units[again], (steps * stretch[:, None])[again]
            if not again.any():
                break
        return wider

    def _bends(self, units: Units, steps: Steps) -> Bend:
        """The mean curvature over each pair of steps. It is NaN where a solve fails."""
        losses, gradients = self._evaluate(units, np.concatenate([steps, -steps], axis=2))
        change, axis = np.subtract(*np.split(gradients[:, 1:], 2, axis=1)) @ steps, steps.shape[2]
        bends = (change + change.mT) / 4
        with np.errstate(invalid="ignore"):
            rise = np.add(*np.split(losses[:, 1:] - losses[:, :1], 2, axis=1))
        return np.where(np.eye(axis, dtype=bool), rise[:, None] + 0 * bends, bends)


def short_steps(information: Float[np.ndarray, "*unit position position"]) -> Steps:
    """They follow the information's axes, so that a steep one does not blur a shallow one."""
    strength, directions = np.linalg.eigh(np.nan_to_num(information, posinf=0, neginf=0))
    step, longest = SINGLE_STEPS if single_precision() else SHORT_STEPS
    return directions * np.minimum(longest, step / strength.clip(1) ** 0.5)[..., None, :]


def _shares(root: Steps) -> Float[np.ndarray, "*unit axis"]:
    """Of each of its columns, that a step may take."""
    return np.minimum(1, LONGEST_STEP / np.linalg.norm(root, axis=-2))


def _inverse_root(bend: Bend) -> Bend:
    strength, directions = np.linalg.eigh(bend)
    if strength.min() > 0:
        return directions / np.sqrt(strength)
    # A step that ended on another kink has a wild slope, but its rise still holds.
    return np.diag(np.diag(bend).clip(1e-4) ** -0.5)
