"""The search over starts, polynomial orders and grids that comes before any result."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from jaxcode.data.trials import Trials
from jaxcode.effects.predictors import Predictors
from jaxcode.errors import InputError, TooFlexibleError
from jaxcode.execution.threads import across_cores
from jaxcode.fitting.curvature import Surface
from jaxcode.fitting.jobs import Jobs, Optima, evaluate, solve
from jaxcode.fitting.optimise import Optimiser
from jaxcode.fitting.regridding import finer_optimum
from jaxcode.fitting.starts import FINE, ROUGH, ROUNDS, SAME_OPTIMUM, Starts, best_optima
from jaxcode.likelihood import grids
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.models.model import Model
from jaxcode.progress import track

GRID_ERROR_A_TRIAL = 1e-5
# A larger order need not quite contain a smaller one, as noise is positive only at the nodes.
CEILING_SLACK = 3.0
RUNAWAY = 12.0
ByUnit = Bool[np.ndarray, " unit"]


class Solution(NamedTuple):
    """Its `surface` may be measured with the help of a coarser grid than the `bound`'s."""

    model: Model
    bound: BoundModel
    points: Points
    log_likelihood: float = np.nan
    surface: Surface | None = None
    runners_up: Starts | None = None

    @property
    def bic(self) -> float:
        return self.bound.coefficients.charges.sum() - 2 * self.log_likelihood

    def finer(self) -> "Solution | None":
        bound = self.bound.finer()
        return bound and self._replace(model=self.model.refined(), bound=bound)


@dataclasses.dataclass(frozen=True)
class Fitter:
    trials: Trials
    predictors: Predictors
    per_subject: bool = False
    penalised: bool = False
    starts: int = 8
    seed: int = 0
    optimiser: Optimiser = dataclasses.field(default_factory=Optimiser)
    merge: bool = True

    def __post_init__(self) -> None:
        if self.starts < 1 or self.seed < 0:
            raise InputError("A fit needs at least one start, and a seed that is not negative.")

    def bind(self, model: Model) -> BoundModel:
        options = (self.predictors, self.per_subject, self.penalised, self.merge)
        bound = BoundModel(model.task.adapt(self.trials), self.trials, *options)
        if self.predictors.formulas and not self.penalised:
            bound.coefficients.require_distinct()
        return bound

    def run(self, model: Model) -> tuple[Solution, ByUnit]:
        """The best solution, and whether its grid is fine enough for each unit."""
        first = self.start(model)
        solution, fine_enough = self.refine(self.polish(first))
        if solution.bound is first.bound or (points := self._overtaken(first, solution)) is None:
            return solution, fine_enough
        return self.refine(self.follow(solution._replace(points=points)))

    def _overtaken(self, first: Solution, fine: Solution) -> Points | None:
        """Better points, if the first grid's own error had decided between optima."""
        assert first.runners_up is not None
        points = np.concatenate([fine.points[None], first.runners_up.swapaxes(0, 1)])
        units, unit_of_trial = np.arange(points.shape[1]), fine.bound.coefficients.unit_of_trial
        jobs = Jobs(np.tile(units, len(points)), np.concatenate(points))
        coarse = evaluate(first.bound, jobs, self.optimiser)
        by_trial = fine.bound.pointwise_by_draw(fine.bound.estimates(points))
        exact = np.concatenate([np.bincount(unit_of_trial, each) for each in by_trial])
        with np.errstate(invalid="ignore"):
            losses = (coarse.loss + coarse.log_likelihood - exact).reshape(len(points), -1)
            gains = np.where(losses < losses[0] - SAME_OPTIMUM, losses[0] - losses, 0)
        return points[gains.argmax(0), units] if gains.any() else None

    def start(self, model: Model) -> Solution:
        return self.choose_orders(model) if model.open_orders else self.explore(model)

    def explore(
        self, model: Model, bound: BoundModel | None = None, rounds: int = ROUNDS
    ) -> Solution:
        bound, everything = bound or self.bind(model), [np.ones(len(self.trials), bool)]
        # A looser solve is good enough to compare starts, and needs no program of its own.
        loose = bound.task.coarsened()
        alike = loose and jax.tree.structure(loose) == jax.tree.structure(bound.task)
        rough = bound.with_task(loose) if loose and alike else bound
        optima, runners_up = best_optima(
            rough, everything, self.starts, self.seed, self.optimiser, rounds, ROUGH
        )
        return _solution(model, bound, optima)._replace(runners_up=runners_up)

    def polish(self, rough: Solution) -> Solution:
        optima = solve(rough.bound, Jobs.each_unit(rough.points), FINE, self.optimiser)
        surface = Surface(rough.bound, optima.point, self.optimiser)
        return _solution(rough.model, rough.bound, optima)._replace(surface=surface)

    def follow(self, finer: Solution) -> Solution:
        """A finer grid's optimum, if possible by the optimiser that a coarser one has compiled."""
        assert finer.surface is not None
        surface = finer_optimum(finer.surface.bound, finer.bound, finer.points, self.optimiser)
        if surface is None:
            return self.polish(finer)
        return finer._replace(points=surface.points, surface=surface)

    def refine(self, solution: Solution, refit: bool = True) -> tuple[Solution, ByUnit]:
        """Double the grid until doing so again leaves the log-likelihood as it is."""
        fine_enough = np.ones(len(solution.points), bool)

        def agree(coarse: Solution, fine: Solution) -> bool:
            unit = coarse.bound.coefficients.unit_of_trial
            estimates = coarse.bound.estimates(coarse.points)
            with np.errstate(invalid="ignore"):
                pair = across_cores(lambda each: each.bound.pointwise(estimates), (fine, coarse))
                change = np.subtract(*pair)
            errors = np.bincount(unit, np.where(np.isfinite(change), change, 0))
            # No grid is fine enough for a parameter that runs away.
            counts, sound = np.bincount(unit, self.trials.weight), ~_runs_away(coarse)
            settled = bool(_negligible(errors[sound].sum(), counts[sound].sum()))
            fine_enough[:] = _negligible(errors, counts) | (settled & sound)
            return settled

        # A refit may need a compilation, so the grids on the way are only checked.
        while True:
            done = solution.model.refinements
            finer, _ = grids.refine(solution, Solution.finer, agree, done=done)
            if finer is solution or not refit:
                return finer, fine_enough
            solution = self.follow(finer)

    def choose_orders(self, model: Model) -> Solution:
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
            size, bound = sum(values), self.bind(candidate := sized(values))
            if size > least and bound.coefficients.charges.sum() - 2 * ceiling > best.bic:
                break
            solution = self.explore(candidate, bound)
            if solution.log_likelihood > ceiling:
                # The largest order stopped at a local optimum, and so bounds nothing.
                ceiling = np.inf
            if solution.bic < best.bic:
                best, least = solution, size + (len(orders) == 1)
        if best is top or np.isinf(ceiling):
            best = min(best, self.explore(largest, top.bound), key=lambda each: each.bic)
        return best


def _negligible(error: np.ndarray | float, trials: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.abs(error) < GRID_ERROR_A_TRIAL * np.maximum(trials, 200))


def _runs_away(solution: Solution) -> ByUnit:
    """The units that have a parameter far on its way to a limit that is no sound model."""
    bound, column = solution.bound, solution.bound.coefficients.column
    coordinates = bound.gather(solution.points)
    endless = np.isinf(np.where(coordinates > 0, column("high"), column("low")))
    far = endless & (column("limit") == "") & (np.abs(coordinates) > RUNAWAY)
    return bound.scatter(far).sum(1) > 0


def _solution(model: Model, bound: BoundModel, optima: Optima) -> Solution:
    return Solution(model, bound, optima.point, float(optima.log_likelihood.sum()))
