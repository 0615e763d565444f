"""Minimisations, run in batches of like size across the cores."""

import functools
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxcode.execution.devices import CPU_BATCH, batch_factor, on_cpu, place
from jaxcode.execution.threads import across_cores, count_cores
from jaxcode.fitting.optimise import Optimiser, minimise
from jaxcode.likelihood.blocks import whole_steps
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.objective import Objective

BATCHES_A_CALL = 6
EVALUATIONS_A_FIT = 2000
"""Roughly, over all its starts, with a gradient counting as three."""
_compiled: weakref.WeakKeyDictionary[BoundModel, set[tuple]] = weakref.WeakKeyDictionary()


class Job(NamedTuple):
    """One minimisation: a unit's trials under one weighting, from one start."""

    unit: int
    weights: Float[np.ndarray, "block place"]
    start: Float[np.ndarray, " position"]


class Optimum(NamedTuple):
    point: Float[np.ndarray, " position"]
    loss: float
    log_likelihoods: Float[np.ndarray, " block"]
    gradient: Float[np.ndarray, " position"]
    evaluations: int

    @property
    def steepness(self) -> float:
        return float(np.abs(self.gradient).max())


def solve(
    bound: BoundModel, jobs: Sequence[Job], tolerance: float, optimiser: Optimiser
) -> list[Optimum]:
    counts = bound.blocks_of(np.arange(len(bound.coefficients.sizes)))[1]
    octave, alike = np.ceil(np.log2(counts)).astype(int), defaultdict(list)
    for number, job in enumerate(jobs):
        alike[octave[job.unit]].append(number)
    batches = []
    for key, numbers in alike.items():
        blocks = whole_steps(
            int(counts[octave == key].max()), bound.blocks.size, bound.linked.batching
        )
        size = _batch_size(bound, blocks, len(numbers))
        batches += [(numbers[i : i + size], blocks, size) for i in range(0, len(numbers), size)]

    lengthy = bound.linked.batching.lengthy
    milliseconds = EVALUATIONS_A_FIT * bound.milliseconds if lengthy else np.inf
    weights = {id(job.weights): job.weights for job in jobs}

    # The starts of one fit follow each other, and so share one copy of its trials.
    @functools.lru_cache(count_cores())
    def placed(units: tuple[int, ...], keys: tuple[int, ...], blocks: int) -> Objective:
        return place(bound.objectives(np.array(units), [weights[k] for k in keys], blocks), True)

    def run(batch: tuple[list[int], int, int], idle: bool = False) -> dict[int, Optimum]:
        numbers, blocks, size = batch
        units, own, starts = zip(*(jobs[n] for n in np.resize(numbers, size)), strict=True)
        objectives = placed(units, tuple(map(id, own)), blocks)
        wanted = 0 if idle else len(numbers)
        limits = (wanted, tolerance, optimiser, milliseconds)
        end = minimise(bound.linked, objectives, np.stack(starts), *limits)
        return {
            number: Optimum(
                np.asarray(end.point[i]),
                float(end.loss[i]),
                np.asarray(end.log_likelihoods[i, : counts[units[i]]]),
                np.asarray(end.gradient[i]),
                int(end.evaluations[i]),
            )
            for i, number in enumerate(numbers)
        }

    # Threads that trace at once compile twice, and leave programs that the cache never matches.
    for batch in batches:
        if (shape := (*batch[1:], optimiser.method)) not in _compiled.setdefault(bound, set()):
            _compiled[bound].add(shape)
            run(batch, idle=True)
    optima = {k: optimum for part in across_cores(run, batches) for k, optimum in part.items()}
    return [optima[number] for number in range(len(jobs))]


def _batch_size(bound: BoundModel, blocks: int, jobs: int) -> int:
    batching, devices = bound.linked.batching, jax.local_device_count()
    work = blocks * (bound.blocks.size + batching.overhead)
    if on_cpu():
        fitting = max(1, batching.at_once // (6 * work))
        # Small fits take less time than a call from Python, so a call runs several batches.
        return devices * (fitting if fitting < CPU_BATCH // 2 else CPU_BATCH * BATCHES_A_CALL)
    # Powers of two bound the number of compilations.
    fitting = max(1, batching.at_once * batch_factor() // work)
    return devices * min(fitting, 2 ** int(np.ceil(np.log2(max(8, jobs / devices)))))
