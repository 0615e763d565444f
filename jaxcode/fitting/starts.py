"""The search for the best of several local optima."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcode.execution.devices import place
from jaxcode.fitting.jobs import Jobs, Optima, solve
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel, Points

ROUGH, FINE = 1e-4, 1e-14
SPREAD = 0.7
SAME_OPTIMUM = 0.05
CONFIRMATIONS, RUNNERS_UP = 3, 2
ROUNDS = 4
MANY_TRIALS, MANY_MILLISECONDS = 80_000, 15.0
SAMPLED_SHARE, LEAST_OF_A_CELL = 0.1, 2000
SAME_POINT = 0.2
Included = Bool[np.ndarray, " trial"]
Starts = Float[np.ndarray, "target start position"]


def draw_starts(seed: int, count: int, size: int, width: int) -> Float[np.ndarray, "start width"]:
    """The model's own values, then random ones around them in mirrored pairs."""
    draws = SPREAD * np.random.default_rng(seed).standard_normal((count, size))
    draws[1::2] = -draws[: count // 2 * 2 : 2]
    return np.pad(draws[: count - 1], ((1, 0), (0, width - size)))


def best_optima(
    bound: BoundModel,
    training: Sequence[Included],
    starts: int,
    seed: int,
    optimiser: Optimiser,
    rounds: int = ROUNDS,
    tolerance: float = FINE,
) -> tuple[Optima, Starts]:
    """The best optimum for each set of training trials and each unit, and the next best few.

    With many trials the starts are run on a sample, and each optimum that they reach is then
    followed on all the trials.
    """
    race = _Race(bound, training, optimiser, rounds * (starts + 1) + 1)
    if (sample := _sample(bound)) is None:
        race.run_rounds(starts, seed, rounds)
    else:
        rows, small = sample
        heat = _Race(small, [included[rows] for included in training], optimiser, race.places)
        heat.run_rounds(starts, seed, rounds)
        race.run(heat.optima.point[:, : heat.used], heat.distinct())
    targets = np.arange(len(race.unit))
    best = race.optima[targets, race.optima.loss.argmin(1)]
    best = race.solve(targets, best.point, tolerance) if tolerance < ROUGH else best
    return best, race.runners_up()


class _Race:
    """A target is a unit and a weighting of its trials. Each has `places` for its `optima`."""

    def __init__(
        self, bound: BoundModel, training: Sequence[Included], optimiser: Optimiser, places: int
    ):
        self.bound, self.optimiser, self.places, self.used = bound, optimiser, places, 0
        self.weights = place(np.stack([bound.blocks.weights(rows) for rows in training]))
        self.weighting, self.unit = np.indices((len(training), len(bound.reach))).reshape(2, -1)
        self.optima = Optima.unsolved((len(self.unit), places), bound.width)

    def run_rounds(self, starts: int, seed: int, rounds: int) -> None:
        """Rounds of `starts` go on until several starts agree on the best.

        A unit's starts depend on nothing but the seed, so it gets the same fit alone as in a batch.
        """
        bound, unsure = self.bound, np.ones((len(self.unit), 1), bool)
        sizes, kind = np.unique(bound.coefficients.sizes[self.unit], return_inverse=True)
        draws = np.stack(
            [draw_starts(seed, rounds * starts, n, bound.width) for n in sizes.tolist()]
        )
        scatter = bound.scatter(bound.coefficients.column("scatter"))[self.unit, None]
        for pool in np.split(draws, rounds, axis=1):
            if unsure.any():
                self.run(pool[kind] * scatter, unsure.repeat(starts, axis=1))
                losses = self.optima.loss
                best = np.isfinite(losses) & (losses <= losses.min(1)[:, None] + SAME_OPTIMUM)
                unsure &= best.sum(1, keepdims=True) < min(CONFIRMATIONS, starts)

    def run(self, starts: Starts, wanted: Bool[np.ndarray, "target start"]) -> None:
        """The wanted starts, and then one that combines the best parts of a target's optima."""
        self._enter(starts, wanted)
        combined, new = self._recombined()
        self._enter(combined[:, None], (new & wanted.any(1))[:, None])

    def _enter(self, starts: Starts, wanted: Bool[np.ndarray, "target start"]) -> None:
        target, start = np.nonzero(wanted)
        self.optima[target, self.used + start] = self.solve(target, starts[wanted], ROUGH)
        self.used += wanted.shape[1]

    def solve(self, target: Int[np.ndarray, " job"], starts: Points, tolerance: float) -> Optima:
        jobs = Jobs(self.unit[target], starts, self.weighting[target], self.weights)
        return solve(self.bound, jobs, tolerance, self.optimiser)

    def _recombined(self) -> tuple[Points, Bool[np.ndarray, " target"]]:
        """Starts that take each coefficient from the optimum that fits its trials best, and which
        of them are new. Conditions have local optima of their own, and few starts are lucky in all.
        """
        order = self.optima.loss[:, : self.used].argsort(1, kind="stable")
        ranked = self.optima[np.arange(len(order))[:, None], order]
        best = ranked.affected.max(1, keepdims=True)
        winner = np.argmax(ranked.affected >= best - SAME_OPTIMUM, axis=1)
        return np.take_along_axis(ranked.point, winner[:, None], 1)[:, 0], winner.any(1)

    def runners_up(self) -> Starts:
        """Each is the best that is plainly worse than the last, or else the last again."""
        losses, targets = self.optima.loss, np.arange(len(self.unit))
        places = [losses.argmin(1)]
        for _ in range(RUNNERS_UP):
            worse = np.isfinite(losses) & (
                losses > losses[targets, places[-1], None] + SAME_OPTIMUM
            )
            following = np.where(worse, losses, np.inf).argmin(1)
            places.append(np.where(worse.any(1), following, places[-1]))
        return self.optima.point[targets[:, None], np.column_stack(places[1:])]

    def distinct(self) -> Bool[np.ndarray, "target place"]:
        """The optima that lie apart from all those before them."""
        optima = self.optima[:, : self.used]
        kept = np.isfinite(optima.loss)
        kept[:, 0] |= ~kept.any(1)
        for later in range(1, self.used):
            apart = np.abs(optima.point[:, :later] - optima.point[:, later, None]).max(2)
            kept[:, later] &= ((apart > SAME_POINT) | ~kept[:, :later]).all(1)
        return kept


def _sample(bound: BoundModel) -> tuple[Included, BoundModel] | None:
    """A share of each cell's trials, where they are so many or so slow that this saves much."""
    units, cell = len(bound.coefficients.sizes), bound.coefficients.cells.of_trial
    many = bound.blocks.rows.size >= MANY_TRIALS * units
    if not many and bound.milliseconds < MANY_MILLISECONDS * units:
        return None
    chance = np.maximum(SAMPLED_SHARE, LEAST_OF_A_CELL / np.bincount(cell))[cell]
    rows = np.random.default_rng(0).random(len(cell)) < chance
    if rows.mean() >= 3 * SAMPLED_SHARE:
        return None
    # The priors keep a start from a limit, where the other trials could not pull it back.
    small = bound.subset(rows, penalised=True)
    # Only very many trials repay a program of the sample's own.
    return (rows, small) if many or small.shape else None
