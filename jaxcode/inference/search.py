"""The search over starts, polynomial orders and grids that comes before any result."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcode.data.trials import Trials
from jaxcode.errors import InputError, TooFlexibleError
from jaxcode.inference.levels import By, bic
from jaxcode.inference.optimise import Optimiser
from jaxcode.inference.problem import Job, Problem
from jaxcode.inference.starts import FINE, ROUGH, best_optima
from jaxcode.models.model import Model
from jaxcode.progress import track

MOST_REFINEMENTS = 4
GRID_ERROR_A_TRIAL = 1e-5
# A larger order need not quite contain a smaller one, as noise is positive only at the nodes.
CEILING_SLACK = 3.0


class Found(NamedTuple):
    model: Model
    problem: Problem
    points: Float[np.ndarray, "unit position"]
    log_likelihood: float

    @property
    def bic(self) -> float:
        return bic(self.log_likelihood, self.problem.levels.table["n_trials"])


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
        if self.starts < 1 or self.seed < 0:
            raise InputError("A fit needs at least one start, and a seed that is not negative.")

    def problem(self, model: Model) -> Problem:
        return Problem(
            model.task, self.trials, self.by, self.per_subject, self.penalised, self.merge
        )

    def run(self, model: Model) -> tuple[Found, bool]:
        """The best fit, and whether its grid is fine enough."""
        found = self.choose_orders(model) if model.open_orders else self.explore(model)
        return self.refine(self.polish(found.model, found.problem, found.points))

    def explore(self, model: Model, problem: Problem | None = None) -> Found:
        problem = problem or self.problem(model)
        targets = [(unit, problem.weights) for unit in range(problem.levels.n_units)]
        optima = best_optima(
            problem, targets, self.starts, self.seed, self.optimiser, tolerance=ROUGH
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

    def refine(self, found: Found, refit: bool = True) -> tuple[Found, bool]:
        """Double the grid until doing so again leaves the log-likelihood as it is."""
        while found.model.task.refined() is not None:
            model = found.model.refined()
            problem = self.problem(model)
            coarse, fine = (each.pointwise(found.points) for each in (found.problem, problem))
            solved = np.isfinite(coarse) & np.isfinite(fine)
            if abs(np.sum(fine[solved] - coarse[solved])) < GRID_ERROR_A_TRIAL * max(
                len(fine), 200
            ):
                break
            if model.refinements > MOST_REFINEMENTS:
                return found, False
            moved = found._replace(model=model, problem=problem)
            found = self.polish(model, problem, found.points) if refit else moved
        return found, True

    def choose_orders(self, model: Model) -> Found:
        """The orders with the lowest BIC.

        No order fits much better than the largest, so those that would lose even then are skipped.
        """
        orders = model.open_orders
        model = model.sharing(max(order.candidates[-1] for order in orders.values()))
        candidates = []
        for values in itertools.product(*(order.candidates for order in orders.values())):
            try:
                candidate = model.rebuild(**dict(zip(orders, values, strict=True)))
                candidate.task.adapt(self.trials)
            except TooFlexibleError:
                continue
            except InputError as error:
                raise InputError(f"{error} Give the number of nodes to name one.") from error
            candidates.append((sum(values), candidate))
        if not candidates:
            raise TooFlexibleError(f"The stimuli take too few values for '{model.name}'.")
        *smaller, (_, largest) = sorted(candidates, key=lambda each: each[0])
        best = self.explore(largest)
        ceiling = best.log_likelihood
        for _, candidate in track(smaller, f"Choosing orders for {model.name}", len(smaller)):
            problem = self.problem(candidate)
            if bic(ceiling + CEILING_SLACK, problem.levels.table["n_trials"]) > best.bic:
                break
            found = self.explore(candidate, problem)
            ceiling = max(ceiling, found.log_likelihood)
            best = min(best, found, key=lambda each: each.bic)
        return best


def _found(model: Model, problem: Problem, optima: list) -> Found:
    points = np.stack([optimum.point for optimum in optima])
    return Found(model, problem, points, sum(float(o.log_likelihoods.sum()) for o in optima))
