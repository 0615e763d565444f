"""The search for the best of several local optima."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxcode.inference.optimise import Optimiser
from jaxcode.inference.problem import Job, Optimum, Problem

ROUGH, FINE = 1e-4, 1e-10
SPREAD = 0.7
SAME_OPTIMUM = 0.05
CONFIRMATIONS = 3
ROUNDS = 4


def draw_starts(seed: int, count: int, size: int, width: int) -> Float[np.ndarray, "start width"]:
    """The model's own values, then random ones around them in mirrored pairs."""
    draws = SPREAD * np.random.default_rng(seed).standard_normal((count, size))
    draws[1::2] = -draws[: count // 2 * 2 : 2]
    return np.pad(draws[: count - 1], ((1, 0), (0, width - size)))


def best_optima(
    problem: Problem,
    targets: Sequence[tuple[int, np.ndarray]],
    starts: int,
    seed: int,
    optimiser: Optimiser,
    rounds: int = ROUNDS,
    tolerance: float = FINE,
) -> list[Optimum]:
    """The best optimum for each (unit, weights).

    Rounds of `starts` go on until several starts agree on the best. A unit's starts depend on
    nothing but the seed, so it gets the same fit alone as in a batch.
    """
    draws = {
        size: draw_starts(seed, rounds * starts, int(size), problem.width)
        for size in set(problem.sizes)
    }
    found: list[list[Optimum]] = [[] for _ in targets]

    def extend(wanted: list[tuple[int, np.ndarray]]) -> None:
        jobs = [Job(*targets[target], start) for target, start in wanted]
        for (target, _), optimum in zip(wanted, problem.solve(jobs, ROUGH, optimiser), strict=True):
            found[target].append(optimum)

    unsettled = list(range(len(targets)))
    for first in range(0, rounds * starts, starts):
        pool = {t: draws[problem.sizes[targets[t][0]]][first : first + starts] for t in unsettled}
        extend([(t, start) for t in unsettled for start in pool[t]])
        if starts > 1:
            extend(
                [(t, x) for t in unsettled for x in _recombine(problem, targets[t][0], found[t])]
            )
        unsettled = [t for t in unsettled if _agreeing(found[t]) < min(CONFIRMATIONS, starts)]
    best = [min(optima, key=lambda optimum: optimum.loss) for optima in found]
    jobs = [Job(*target, optimum.point) for target, optimum in zip(targets, best, strict=True)]
    return problem.solve(jobs, tolerance, optimiser) if tolerance < ROUGH else best


def _agreeing(optima: list[Optimum]) -> int:
    losses = np.array([optimum.loss for optimum in optima])
    return int(np.sum(np.isfinite(losses) & (losses <= losses.min() + SAME_OPTIMUM)))


def _recombine(problem: Problem, unit: int, optima: list[Optimum]) -> list[np.ndarray]:
    """A start that takes each level from the optimum that fits that level's trials best.

    Conditions have local optima of their own, and few starts are lucky in all at once.
    """
    blocks = problem.blocks_of(unit)
    block, slot = np.nonzero(problem.level_of_slot[blocks] >= 0)
    touches = np.zeros((blocks.stop - blocks.start, problem.width))
    touches[block, problem.position[blocks][block, slot]] = 1
    optima = sorted(optima, key=lambda optimum: optimum.loss)
    scores = np.stack([optimum.log_likelihoods for optimum in optima]).clip(-1e30) @ touches
    winner = np.argmax(scores >= scores.max(0) - SAME_OPTIMUM, axis=0)
    points = np.stack([optimum.point for optimum in optima])
    return [points[winner, np.arange(problem.width)]] if winner.any() else []
