"""The search for the best of several local optima."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from jaxcode.fitting.jobs import Job, Optimum, solve
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.bound import BoundModel

ROUGH, FINE = 1e-4, 1e-14
SPREAD = 0.7
SAME_OPTIMUM = 0.05
CONFIRMATIONS = 3
ROUNDS = 4
MANY_TRIALS, SAMPLED_SHARE, LEAST_OF_A_CELL = 80_000, 0.1, 2000
SAME_POINT = 0.2
Included = Bool[np.ndarray, " trial"]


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
) -> list[Optimum]:
    """The best optimum for each set of training trials, and within it for each unit.

    With very many trials the starts are run on a sample, and each optimum that they reach is then
    followed on all the trials.
    """
    race = _Race(bound, training, optimiser)
    if (rows := _sample(bound)) is None:
        race.run_rounds(starts, seed, rounds)
    else:
        # The priors keep a start from a limit, where the other trials could not pull it back.
        small = dataclasses.replace(bound, trials=bound.trials[rows], penalised=True)
        heat = _Race(small, [included[rows] for included in training], optimiser)
        heat.run_rounds(starts, seed, rounds)
        race.run({target: _distinct(optima) for target, optima in enumerate(heat.optima)})
    best = [min(optima, key=lambda optimum: optimum.loss) for optima in race.optima]
    jobs = [Job(*target, optimum.point) for target, optimum in zip(race.targets, best, strict=True)]
    return solve(bound, jobs, tolerance, optimiser) if tolerance < ROUGH else best


class _Race:
    """A target is a unit and its trials' weights. `optima` gathers the optima of each."""

    def __init__(self, bound: BoundModel, training: Sequence[Included], optimiser: Optimiser):
        self.bound, self.optimiser = bound, optimiser
        weights, units = map(bound.blocks.weights, training), range(len(bound.coefficients.sizes))
        self.targets = [(unit, own) for own in weights for unit in units]
        self.optima: list[list[Optimum]] = [[] for _ in self.targets]

    def run_rounds(self, starts: int, seed: int, rounds: int) -> None:
        """Rounds of `starts` go on until several starts agree on the best.

        A unit's starts depend on nothing but the seed, so it gets the same fit alone as in a batch.
        """
        sizes, width = self.bound.coefficients.sizes, self.bound.width
        draws = {size: draw_starts(seed, rounds * starts, int(size), width) for size in set(sizes)}
        scatter = self.bound.scatter(self.bound.coefficients.column("scatter"))
        pools = {t: draws[sizes[unit]] * scatter[unit] for t, (unit, _) in enumerate(self.targets)}
        for first in range(0, rounds * starts, starts):
            self.run({t: pool[first : first + starts] for t, pool in pools.items()})
            needed = min(CONFIRMATIONS, starts)
            pools = {t: pool for t, pool in pools.items() if _agreeing(self.optima[t]) < needed}

    def run(self, starts: Mapping[int, Iterable[np.ndarray]]) -> None:
        """Each target's starts, and then one that combines the best parts of its optima."""
        self._solve(starts)
        self._solve({t: _recombine(self.bound, self.targets[t][0], self.optima[t]) for t in starts})

    def _solve(self, starts: Mapping[int, Iterable[np.ndarray]]) -> None:
        wanted = [(t, Job(*self.targets[t], start)) for t, own in starts.items() for start in own]
        optima = solve(self.bound, [job for _, job in wanted], ROUGH, self.optimiser)
        for (target, _), optimum in zip(wanted, optima, strict=True):
            self.optima[target].append(optimum)


def _sample(bound: BoundModel) -> Included | None:
    """A share of each cell's trials, where a fit has so many that this saves much."""
    if bound.blocks.rows.size < MANY_TRIALS * len(bound.coefficients.sizes):
        return None
    cell = bound.coefficients.cells.of_trial
    chance = np.maximum(SAMPLED_SHARE, LEAST_OF_A_CELL / np.bincount(cell))[cell]
    rows = np.random.default_rng(0).random(len(cell)) < chance
    return rows if rows.mean() < 3 * SAMPLED_SHARE else None


def _distinct(optima: list[Optimum]) -> list[np.ndarray]:
    points: list[np.ndarray] = []
    for optimum in optima:
        if all(np.abs(optimum.point - point).max() > SAME_POINT for point in points):
            points.append(optimum.point)
    return points


def _agreeing(optima: list[Optimum]) -> int:
    losses = np.array([optimum.loss for optimum in optima])
    return int(np.sum(np.isfinite(losses) & (losses <= losses.min() + SAME_OPTIMUM)))


def _recombine(bound: BoundModel, unit: int, optima: list[Optimum]) -> list[np.ndarray]:
    """A start that takes each coefficient from the optimum that fits its trials best.

    Conditions have local optima of their own, and few starts are lucky in all at once.
    """
    first, count = bound.blocks_of(np.array(unit))
    blocks, touches = first + np.arange(int(count)), np.zeros((count, bound.width))
    block, entry = np.nonzero(bound.coefficients.index[bound.blocks.cell[blocks]] >= 0)
    touches[block, bound.position[blocks[block], entry]] = 1
    optima = sorted(optima, key=lambda optimum: optimum.loss)
    scores = np.stack([optimum.log_likelihoods for optimum in optima]).clip(-1e30) @ touches
    winner = np.argmax(scores >= scores.max(0) - SAME_OPTIMUM, axis=0)
    points = np.stack([optimum.point for optimum in optima])
    return [points[winner, np.arange(bound.width)]] if winner.any() else []
