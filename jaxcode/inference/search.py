"""The search over starts, polynomial orders and grids that comes before any result."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcode.data.trials import Trials, require_trials
from jaxcode.errors import InputError, TooFlexibleError
from jaxcode.inference.levels import By
from jaxcode.inference.optimise import Optimiser
from jaxcode.inference.problem import Job, Problem
from jaxcode.inference.starts import FINE, ROUGH, ROUNDS, best_optima
from jaxcode.models.model import Model
from jaxcode.progress import track

MOST_REFINEMENTS = 4
GRID_ERROR_A_TRIAL = 1e-5
# A larger order need not quite contain a smaller one, as noise is positive only at the nodes.
CEILING_SLACK = 3.0
LOST = 12.0
Fine = Bool[np.ndarray, " unit"]
"""Whether the grid is fine enough for each unit."""


class Found(NamedTuple):
    model: Model
    problem: Problem
    points: Float[np.ndarray, "unit position"]
    log_likelihood: float

    @property
    def bic(self) -> float:
        return self.problem.levels.charges.sum() - 2 * self.log_likelihood


@dataclasses.dataclass(frozen=True)
class Search:
    trials: Trials
    by: By = None
    per_subject: bool = False
    penalised: bool = False
    starts: int = 8
    seed: int = 0
    optimiser: Optimiser = dataclasses.field(default_factory=Optimiser)
    merge: bool = True

    def __post_init__(self) -> None:
        require_trials(self.trials)
        if self.starts < 1 or self.seed < 0:
            raise InputError("A fit needs at least one start, and a seed that is not negative.")

    def problem(self, model: Model) -> Problem:
        return Problem(
            model.task, self.trials, self.by, self.per_subject, self.penalised, self.merge
        )

    def run(self, model: Model) -> tuple[Found, Fine]:
        found = self.choose_orders(model) if model.open_orders else self.explore(model)
        return self.refine(self.polish(found.model, found.problem, found.points))

    def explore(self, model: Model, problem: Problem | None = None, rounds: int = ROUNDS) -> Found:
        problem = problem or self.problem(model)
        everything = [np.ones(len(self.trials), bool)]
        optima = best_optima(
            problem, everything, self.starts, self.seed, self.optimiser, rounds, ROUGH
        )
        return _found(model, problem, optima)

    def polish(self, model: Model, problem: Problem, points: np.ndarray) -> Found:
        jobs = [Job(unit, problem.weights, point) for unit, point in enumerate(points)]
        return _found(model, problem, problem.solve(jobs, FINE, self.optimiser))

    def refit(self, found: Found, model: Model) -> Found:
        """The same optimum, for a model with the same free parameters."""
        problem = self.problem(model)
        return Found(
            model,
            problem,
            problem.scatter(found.problem.gather(found.points)),
            found.log_likelihood,
        )

    def refine(self, found: Found, refit: bool = True) -> tuple[Found, Fine]:
        """Double the grid until doing so again leaves the log-likelihood as it is."""
        unit = found.problem.levels.unit_of_trial
        while found.model.task.refined() is not None:
            model = found.model.refined()
            problem = self.problem(model)
            coarse, fine = (each.pointwise(found.points) for each in (found.problem, problem))
            solved = np.isfinite(coarse) & np.isfinite(fine)
            errors = np.bincount(unit, np.where(solved, fine, 0) - np.where(solved, coarse, 0))
            # No grid is fine enough for a parameter that runs away.
            lost = _lost(problem, found.points)
            settled = _negligible(errors[~lost].sum(), np.sum(~lost[unit]))
            if settled or model.refinements > MOST_REFINEMENTS:
                return found, _negligible(errors, np.bincount(unit)) | (settled & ~lost)
            moved = found._replace(model=model, problem=problem)
            found = self.polish(model, problem, found.points) if refit else moved
        return found, np.ones(len(found.points), bool)

    def choose_orders(self, model: Model) -> Found:
        """The orders with the lowest BIC.

        No order fits much better than the largest, so those that would lose even then are skipped.
        """
        orders = model.open_orders
        model = model.sharing(max(order.candidates[-1] for order in orders.values()))
        every = itertools.product(*(order.candidates for order in orders.values()))
        feasible = (values for values in every if max(values) <= len(self.trials.distinct[0]))
        if not (sizes := sorted(feasible, key=sum)):
            raise TooFlexibleError(f"The stimuli take too few values for '{model.name}'.")

        def sized(values: tuple[int, ...]) -> Model:
            try:
                return model.rebuild(**dict(zip(orders, values, strict=True)))
            except InputError as error:
                raise InputError(f"{error} Give the number of nodes to name one.") from error

        largest = sized(sizes.pop())
        # The largest order is the slowest to fit and seldom wins, so it gets one round at first.
        best = top = self.explore(largest, rounds=1)
        ceiling, least = top.log_likelihood + CEILING_SLACK, 0
        for values in track(sizes, f"Choosing orders for {model.name}", len(sizes)):
            size, problem = sum(values), self.problem(candidate := sized(values))
            if size > least and problem.levels.charges.sum() - 2 * ceiling > best.bic:
                break
            found = self.explore(candidate, problem)
            if found.log_likelihood > ceiling:
                # The largest order stopped at a local optimum, and so bounds nothing.
                ceiling = np.inf
            if found.bic < best.bic:
                best, least = found, size + (len(orders) == 1)
        if best is top or np.isinf(ceiling):
            best = min(best, self.explore(largest, top.problem), key=lambda each: each.bic)
        return best


def _negligible(error: Any, trials: Any) -> Any:
    return np.abs(error) < GRID_ERROR_A_TRIAL * np.maximum(trials, 200)


def _lost(problem: Problem, points: np.ndarray) -> Bool[np.ndarray, " unit"]:
    """The units that have a parameter far on its way to a limit that is no sound model."""
    own = problem.gather(points)
    endless = np.isinf(np.where(own > 0, problem.bounds[:, 1], problem.bounds[:, 0]))
    return problem.scatter(endless & (problem.limits == "") & (np.abs(own) > LOST)).sum(1) > 0


def _found(model: Model, problem: Problem, optima: list) -> Found:
    points = np.stack([optimum.point for optimum in optima])
    return Found(model, problem, points, sum(float(o.log_likelihoods.sum()) for o in optima))
