"""A compiled stretch of a chain: NUTS, in turn with jumps of single subjects."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpyro.infer.hmc_util import dual_averaging

from jaxcode.execution.batches import batch_on_gpu, map_devices
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import device_for, devices, place
from jaxcode.sampling.approximation import Approximation
from jaxcode.sampling.hierarchy import Hierarchy, Position
from jaxcode.sampling.moves import Draw, jump, nuts

STRETCH = 125
EVALUATIONS_A_CHAIN = 50_000
"""Roughly, with a gradient counting as three."""
LONGEST_STEP = 0.9
"""On a normal posterior every step is accepted, even one that goes all the way round."""


class Geometry(NamedTuple):
    """What earlier draws have taught. The `archive` holds some of each subject's.

    `centre` is the mean of a position without its offsets, and `root` that of its covariance.
    """

    approximation: Approximation
    centre: Float[np.ndarray, " hyper"]
    root: Float[np.ndarray, "hyper hyper"]
    archive: Float[np.ndarray, "draw subject position"]


class Target(NamedTuple):
    """A `surrogate` is a cheaper version of the model, on a coarser grid or to a looser tolerance.

    Moves follow the surrogate, and the model itself accepts or rejects where they end. So the draws
    are exactly the model's.
    """

    hierarchy: Hierarchy
    surrogate: Hierarchy | None = None

    def correct(
        self,
        approximation: Approximation,
        begun: Position,
        excess: Array,
        proposal: Draw,
        key: PRNGKeyArray,
    ) -> tuple[Draw, Array]:
        """`excess` is the model's log-likelihood less the surrogate's, where the chain stands."""
        if self.surrogate is None:
            return proposal, excess
        subjects = self.hierarchy.subjects_at(proposal.position, approximation)
        rival = jnp.sum(
            self.hierarchy.log_likelihoods(subjects) - self.surrogate.log_likelihoods(subjects)
        )
        taken = rival > excess - jax.random.exponential(key)
        position = jnp.where(taken, proposal.position, begun)
        failed = proposal.failed_solves + ~jnp.isfinite(rival)
        kept = proposal._replace(position=position, failed_solves=failed, surrogate_rejected=~taken)
        return kept, jnp.where(taken, rival, excess)


class Plan(NamedTuple):
    """With `acceptance` above 0 the step size adapts toward that rate. `jumps` are per draw."""

    iterations: int
    step_size: float
    acceptance: float
    seed: int
    stretch: int
    shallow: bool
    jumps: int


def advance(
    target: Target, geometry: Geometry, plan: Plan, starts: np.ndarray, chains: np.ndarray
) -> dict[str, np.ndarray]:
    """Each chain's draws and statistics, and the step size that it arrived at."""
    geometry = geometry._replace(root=np.stack([geometry.root, np.linalg.inv(geometry.root)]))
    with device_for(len(chains) * EVALUATIONS_A_CHAIN * target.hierarchy.milliseconds):
        # A cluster's worker may have more devices than the client that made the batch.
        rows = np.resize(np.arange(len(chains)), len(chains) + -len(chains) % len(devices()))
        shared, batch = place((target, geometry, plan)), (starts[rows], chains[rows])
        ends = jax.device_get(compiled(_advance)(shared, place(batch, batched=True)))
    draws, step_size = jax.tree.map(lambda x: x[: len(chains)], ends)
    return {k: x[:, : plan.iterations] for k, x in draws.items()} | {"step_size": step_size}


def _advance(shared: PyTree, batch: PyTree) -> PyTree:
    return map_devices(_chain, shared, batch, batch_on_gpu(shared[0].hierarchy.share))


def _chain(shared: tuple[Target, Geometry, Plan], job: tuple[Array, Array]) -> PyTree:
    (target, geometry, plan), (start, chain) = shared, job
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(plan.seed), chain), plan.stretch)
    followed, tuned = target.surrogate or target.hierarchy, plan.acceptance > 0
    approximation, centre, roots, archive = geometry
    begin_tuning, tune = dual_averaging(gamma=0.15)

    def potential(position: Array) -> Array:
        return followed.potential(position, approximation)

    # One loop makes both moves, so that each part is compiled once. Turn 0 only scores the start.
    # In a random order the two moves are reversible together, so one correction serves. NUTS has
    # the middle one of three turns, so that chains side by side all take it at once.
    def take(turn: Array, carry: tuple) -> tuple:
        last, begun, excess, step_size, tuning, kept = carry
        iteration, slot = jnp.divmod(turn - 1, 3)
        is_nuts, ends, jumps_first = slot == 1, slot == 2, nuts_last[iteration]
        move = 2 * iteration + 1 + (ends | (is_nuts & jumps_first))
        first, second = jax.random.split(jax.random.fold_in(key, move))

        def jump_or_wait() -> Draw:
            count = plan.jumps * (turn > 0)
            return jax.lax.cond(
                (turn == 0) | (ends != jumps_first),
                lambda: jump(followed, approximation, archive, last, count, first),
                lambda: last,
            )

        proposal = jax.lax.cond(
            is_nuts,
            lambda: nuts(potential, centre, roots, last, step_size, plan.shallow, first),
            jump_or_wait,
        )
        proposal, excess = jax.lax.cond(
            ends,
            lambda: target.correct(approximation, begun, excess, proposal, second),
            lambda: (proposal, excess),
        )
        # Unrounded, this feedback would magnify the last digits, in which devices differ.
        shortfall = plan.acceptance - jnp.round(proposal.acceptance_rate, 3)
        tuning = optax.tree.where(is_nuts, tune(shortfall, tuning), tuning)
        step_size = jnp.where(tuned & is_nuts, jnp.exp(tuning[0]).clip(max=LONGEST_STEP), step_size)
        kept = jax.tree.map(lambda all, x: all.at[iteration].set(x), kept, proposal)
        following = optax.tree.where(ends, blank._replace(position=proposal.position), proposal)
        begun = jnp.where(ends, proposal.position, begun)
        return following, begun, excess, step_size, tuning, kept

    count, real = jnp.zeros((), int), jnp.zeros(())
    blank = Draw(start, real, count, count, real, count > 0, count, count > 0)
    nuts_last = jax.random.bernoulli(jax.random.fold_in(key, 2 * STRETCH + 1), shape=(STRETCH,))
    empty = jax.tree.map(lambda x: jnp.zeros((STRETCH, *x.shape), x.dtype), blank)
    tuning = begin_tuning(jnp.log(plan.step_size))
    carry = (blank, start, real - jnp.inf, plan.step_size, tuning, empty)
    *_, tuning, kept = jax.lax.fori_loop(0, 3 * plan.iterations + 1, take, carry)
    settled = jnp.exp(tuning[1]).clip(max=LONGEST_STEP)
    return kept._asdict(), jnp.where(tuned, settled, plan.step_size)
