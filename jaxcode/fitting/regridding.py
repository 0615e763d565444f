"""From a coarse grid's optimum to a finer one's, without compiling the optimiser again."""

import dataclasses

import numpy as np
import scipy
from jaxtyping import Float

from jaxcode.fitting.curvature import Bend, Steps, Surface
from jaxcode.fitting.jobs import Jobs, evaluate, solve
from jaxcode.fitting.optimise import Optimiser
from jaxcode.fitting.starts import FINE
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.likelihood.scores import scores_at, slopes
from jaxcode.runtime import single_precision

MOST_COEFFICIENTS = 12
MOST_TILTS, MOST_GAIN, SETTLED = 6, 0.5, 1e-5
"""The first tilt may move an estimate by a standard error, and the last by a two-hundredth."""
MOST_EVALUATIONS, MOST_MILLISECONDS = 40, 20.0
"""Of a descent by differences, and of one set of them. Beyond these, compiling is quicker."""
FLAT = 1e-4
"""The slope, per standard error, at which that descent has arrived."""


def finer_optimum(
    coarse: BoundModel, fine: BoundModel, start: Points, optimiser: Optimiser
) -> Surface | None:
    """None where the fine grid's own optimiser is compiled already, or is needed."""
    if coarse is fine:
        return None
    # Curvature then takes an evaluation for each pair of coefficients, and many digits.
    if single_precision() or coarse.coefficients.sizes.max() > MOST_COEFFICIENTS:
        return None
    here = (coarse.tilted(None), start, optimiser, fine)
    return _Tilted(*here).settled() or _Differenced(*here).settled()


@dataclasses.dataclass(frozen=True)
class _Tilted(Surface):
    """The coarse grid, plus a plane that gives it the fine one's gradient. Both must bend alike."""

    fine: BoundModel

    def settled(self) -> Surface | None:
        points, most = self.points, MOST_GAIN
        for _ in range(MOST_TILTS):
            tilt = slopes(self.bound, points) - slopes(self.fine, points)
            if not np.isfinite(tilt).all():
                break
            tilted, jobs = self.bound.tilted(tilt), Jobs.each_unit(points)
            before = evaluate(tilted, jobs, self.optimiser)
            after = solve(tilted, jobs, FINE, self.optimiser._replace(max_steps=100))
            points, gain = after.point, np.max(before.loss - after.loss)
            if gain < SETTLED:
                return dataclasses.replace(self, bound=tilted, points=points)
            if not gain < most:
                break
            most = gain / 4
        return None

    def missing_curvature(self, axes: Steps) -> Bend:
        """From second differences of the fine grid's excess loss."""
        coarse, count = self.bound, 1 + axes.shape[2]
        steps, excess = np.zeros((count, *self.points.shape)), np.zeros((len(axes), count, count))
        steps[1:] = coarse.padded(axes.transpose(2, 0, 1))
        first, second = np.triu_indices(count)
        estimates = coarse.estimates(self.points + steps[first] + steps[second])
        both = (each.pointwise_by_draw(estimates) for each in (coarse, self.fine))
        unit = coarse.coefficients.unit_of_trial
        for i, j, rough, fine in zip(first, second, *both, strict=True):
            excess[:, i, j] = excess[:, j, i] = np.bincount(unit, rough - fine)
        return excess[:, 1:, 1:] - excess[:, :1, 1:] - excess[:, 1:, :1] + excess[:, :1, :1]


@dataclasses.dataclass(frozen=True)
class _Differenced(Surface):
    """The fine grid with gradients by differences, for one small fit.

    Toward an endless precision a coarse grid is flat and rough, and no tilt mends that.
    """

    fine: BoundModel

    def settled(self) -> Surface | None:
        size, *others = self.fine.coefficients.sizes
        if others or size * self.fine.milliseconds > MOST_MILLISECONDS:
            return None
        information = scores_at(self.fine, self.points, 3).information[0, :size, :size]
        if not np.isfinite(information).all():
            return None
        # Along these axes a step of one is about a standard error.
        axes = self.fine.padded(np.linalg.inv(np.linalg.cholesky(information + np.eye(size))))

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._loss(self.points + steps @ axes)
            return value, axes @ gradient

        options = {"maxfun": MOST_EVALUATIONS, "gtol": FLAT, "ftol": 0}
        found = scipy.optimize.minimize(
            loss, np.zeros(size), method="L-BFGS-B", jac=True, options=options
        )
        if not np.abs(found.jac).max() <= FLAT:
            return None
        return dataclasses.replace(self, points=self.points + found.x @ axes)

    def losses(self, jobs: Jobs) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = zip(*map(self._loss, jobs.start[:, None]), strict=True)
        return np.array(values), np.array(gradients)

    def _loss(self, points: Points) -> tuple[float, Float[np.ndarray, " position"]]:
        # With no weight on any trial, the priors and the leash are left.
        weightless = Jobs.each_unit(points)._replace(weights=0 * self.bound.blocks.weights()[None])
        rest, scores = (
            evaluate(self.bound, weightless, self.optimiser),
            scores_at(self.fine, points, 3),
        )
        return rest.loss[0] - scores.pointwise.sum(), rest.gradient[0] - scores.by_subject.sum(0)
