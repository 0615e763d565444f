"""A fixed number of minimisations side by side. As one ends, the next takes its lane."""

from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PyTree

from jaxcode.execution.batches import fits_at_once, map_devices
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import place
from jaxcode.fitting.optimise import Optimiser, State, begin, turn
from jaxcode.likelihood.linked import LinkedTask
from jaxcode.likelihood.objective import Objective, Selection

TURNS_A_CALL, TURNS_WHILE_JOBS_WAIT = 200, 6
Method = optax.GradientTransformation | None


class Ends(NamedTuple):
    point: Float[np.ndarray, "job position"]
    loss: Float[np.ndarray, " job"]
    gradient: Float[np.ndarray, "job position"]
    log_likelihoods: Float[np.ndarray, "job block"]


class Lanes(NamedTuple):
    """`size` lanes of so many `blocks`, which they select from the `objective` of all units.

    A job ends when a step promises a gain below `tolerance`. `milliseconds` is roughly how long
    all the calls of this shape will take.
    """

    task: LinkedTask
    objective: Objective
    size: int
    blocks: int
    tolerance: float
    optimiser: Optimiser
    milliseconds: float

    def minimise(self, jobs: Selection, starts: Float[np.ndarray, "job position"]) -> Ends:
        """With no jobs, this only compiles."""
        total, (method, most) = len(starts), self.optimiser
        common, rest = self.objective.split()
        shapes = (starts.shape[1:], (), starts.shape[1:], (self.blocks,))
        ends = Ends(*(np.zeros((total, *shape)) for shape in shapes))
        # A spare lane has the job after the last, which is over before it begins.
        queue = jax.tree.map(lambda x: np.insert(x, total, 0, axis=0), (jobs, starts))
        job, fresh, state, taken = np.zeros(self.size, int), np.ones(self.size, bool), None, 0
        while state is None or (job < total).any():
            job[fresh] = np.minimum(taken + np.arange(fresh.sum()), total)
            taken += fresh.sum()
            wanted = (*jax.tree.map(lambda x: x[job], queue), job == total)
            own, new = compiled(_fill, self.milliseconds / 100, (2, 3))(
                rest, place(wanted, batched=True), self.blocks, method
            )
            turns = TURNS_WHILE_JOBS_WAIT if taken < total else TURNS_A_CALL
            shared = (self.task, common, *place((self.tolerance, turns, most)))
            batch = (own, place(fresh, batched=True), new, state or new)
            state = compiled(advance, self.milliseconds, (2,))(shared, batch, method)
            fresh, *values = jax.device_get([getattr(state, x) for x in ("done", *Ends._fields)])
            finished = np.flatnonzero(fresh & (job < total))
            for kept, value in zip(ends, values, strict=True):
                kept[job[finished]] = value[finished]
            job[finished] = total if taken >= total else 0
        return ends


def _fill(objective: Objective, wanted: PyTree, blocks: int, method: Method) -> PyTree:
    def fill(objective: Objective, job: tuple[Selection, Array, Bool[Array, ""]]) -> PyTree:
        selection, start, spare = job
        return objective.select(selection, blocks), begin(start, blocks, spare, method)

    return map_devices(fill, objective, wanted, len(wanted[1]))


def advance(shared: PyTree, batch: PyTree, method: Method) -> State:
    """Some turns in each lane. Those that are `fresh` go on from their new state."""

    def in_lane(shared: PyTree, lane: tuple[Objective, Array, State, State]) -> State:
        (task, common, tolerance, turns, most), (own, fresh, new, old) = shared, lane
        objective, state = own.joined(common), optax.tree.where(fresh, new, old)
        limit = jax.numpy.minimum(state.evaluations + turns, most)
        state = jax.lax.while_loop(
            lambda state: ~state.done & (state.evaluations < limit),
            lambda state: turn(task, objective, state, tolerance, method),
            state,
        )
        return state._replace(done=state.done | (state.evaluations >= most))

    _, blocks, size = batch[0].weights.shape
    return map_devices(
        in_lane, shared, batch, fits_at_once(blocks * shared[0].batching.share(size))
    )
