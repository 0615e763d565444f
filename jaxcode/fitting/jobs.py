"""Minimisations, run in batches of like size across the cores or on a GPU."""

import dataclasses
import weakref
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from jaxcode.execution.batches import fits_a_call, fits_at_once
from jaxcode.execution.devices import count_cores, on_cpu
from jaxcode.execution.threads import across_cores
from jaxcode.fitting.lanes import Ends, Lanes
from jaxcode.fitting.optimise import Optimiser
from jaxcode.likelihood.blocks import whole_steps
from jaxcode.likelihood.bound import BoundModel, Points
from jaxcode.likelihood.objective import Selection

EVALUATIONS_A_FIT = 2000
"""Roughly, over all its starts, with a gradient counting as three."""
CALLS_A_CORE = 4
"""Enough that the cores finish at about the same time."""
Weights = Float[np.ndarray, "weighting block place"]
_compiled: weakref.WeakKeyDictionary[BoundModel, set[tuple]] = weakref.WeakKeyDictionary()


class Jobs(NamedTuple):
    """Each minimises one unit's loss from one start, under a `weighting` of its trials.

    With no `weights` there is one weighting, in which every trial counts.
    """

    unit: Int[np.ndarray, " job"]
    start: Float[np.ndarray, "job position"]
    weighting: Int[np.ndarray, " job"] | int = 0
    weights: Weights | None = None

    @classmethod
    def each_unit(cls, points: Points) -> "Jobs":
        return cls(np.arange(len(points)), points)


@dataclasses.dataclass(frozen=True)
class Optima:
    """`affected` is the log-likelihood of the trials that each coefficient affects."""

    point: Float[np.ndarray, "*job position"]
    loss: Float[np.ndarray, "*job"]
    gradient: Float[np.ndarray, "*job position"]
    log_likelihood: Float[np.ndarray, "*job"]
    affected: Float[np.ndarray, "*job position"]

    @classmethod
    def unsolved(cls, shape: tuple[int, ...], width: int) -> "Optima":
        vector, endless = np.zeros((*shape, width)), np.full(shape, np.inf)
        return cls(vector, endless, vector.copy(), -endless, vector - np.inf)

    def __getitem__(self, index: object) -> "Optima":
        return Optima(*(x[index] for x in vars(self).values()))

    def __setitem__(self, index: object, other: "Optima") -> None:
        for name, x in vars(self).items():
            x[index] = vars(other)[name]


def solve(bound: BoundModel, jobs: Jobs, tolerance: float, optimiser: Optimiser) -> Optima:
    batching, optima = bound.linked.batching, Optima.unsolved(jobs.unit.shape, bound.width)
    milliseconds = EVALUATIONS_A_FIT * bound.milliseconds if batching.lengthy else np.inf
    task, objective = bound.linked, bound.objective(jobs.weights)
    firsts, counts = bound.blocks_of(np.arange(len(bound.coefficients.sizes)))
    octave = np.ceil(np.log2(counts))
    selection = Selection(
        jobs.unit, jobs.weighting + 0 * jobs.unit, firsts[jobs.unit], counts[jobs.unit]
    )
    calls = []
    for alike in np.unique(octave[jobs.unit]):
        blocks = whole_steps(int(counts[octave == alike].max()), bound.blocks.size, batching)
        share = blocks * batching.share(bound.blocks.size)
        count = fits_a_call(share, len(counts))
        lanes = Lanes(task, objective, count, blocks, tolerance, optimiser, milliseconds)
        # Threads that trace at once compile twice, and leave programs that the cache never matches.
        if (shape := (count, blocks, optimiser.method)) not in _compiled.setdefault(bound, set()):
            _compiled[bound].add(shape)
            lanes.minimise(jax.tree.map(lambda x: x[:0], selection), jobs.start[:0])
        numbers = np.flatnonzero(octave[jobs.unit] == alike)
        size = _jobs_a_thread(len(numbers), fits_at_once(share), count)
        calls += [(lanes, numbers[i : i + size]) for i in range(0, len(numbers), size)]

    def run(call: tuple[Lanes, np.ndarray]) -> None:
        lanes, numbers = call
        chosen = Selection(*(x[numbers] for x in selection))
        optima[numbers] = _optima(bound, chosen, lanes.minimise(chosen, jobs.start[numbers]))

    list(across_cores(run, calls))
    return optima


def evaluate(bound: BoundModel, jobs: Jobs, optimiser: Optimiser) -> Optima:
    """The values at the starts. An optimiser's first turn only evaluates, and is compiled."""
    return solve(bound, jobs, 0.0, optimiser._replace(max_steps=1))


def _jobs_a_thread(jobs: int, together: int, lanes: int) -> int:
    if not on_cpu():
        return jobs
    return min(lanes, together * -(-jobs // (together * CALLS_A_CORE * count_cores())))


def _optima(bound: BoundModel, jobs: Selection, ends: Ends) -> Optima:
    job, block = np.nonzero(np.arange(ends.log_likelihoods.shape[1]) < jobs.blocks[:, None])
    values, shape = ends.log_likelihoods[job, block], (len(jobs.unit), len(bound.position))
    by_block = scipy.sparse.coo_array((values.clip(-1e30), (job, jobs.first[job] + block)), shape)
    total = np.bincount(job, values)
    return Optima(ends.point, ends.loss, ends.gradient, total, by_block @ bound.affects)
