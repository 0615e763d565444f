"""A compiled stretch of a chain: NUTS, in turn with jumps of single subjects."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree
from numpyro.infer.hmc_util import dual_averaging

from jaxcode.execution.batches import batch_on_gpu, map_devices
from jaxcode.execution.checkpoints import Arrays
from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import device_for, devices, place
from jaxcode.sampling.approximation import Approximation
from jaxcode.sampling.hierarchy import Hierarchy, Position
from jaxcode.sampling.moves import Draw, jump, nuts
from jaxcode.sampling.nuts import Depths

STRETCH = 125
EVALUATIONS_A_CHAIN = 50_000
"""Roughly, with a gradient counting as three."""
LONGEST_STEP = 0.9
"""On a normal posterior every step is accepted, even one that goes all the way round."""
Starts = Float[np.ndarray, "chain position"]
Chains = Int[np.ndarray, " chain"]


class Geometry(NamedTuple):
    """What earlier draws have taught. The `archive` holds some of each subject's.

    `centre` is the mean of a position without its offsets, and `root` that of its covariance.
    """

    approximation: Approximation
    centre: Float[np.ndarray, " hyper"]
    root: Float[np.ndarray, "hyper hyper"]
    archive: Float[np.ndarray, "draw subject position"]


class Target(NamedTuple):
    """Moves follow a hierarchy. If that is a surrogate, a `model` judges where they end."""

    followed: Hierarchy
    model: Hierarchy | None = None


class Plan(NamedTuple):
    """With `acceptance` above 0 the step size adapts toward that rate. `jumps` are per draw.

    The `iterations` begin with the stretch's `first`.
    """

    iterations: int
    step_size: float
    acceptance: float
    seed: int
    stretch: int
    depths: Depths
    jumps: int
    first: int = 0


def advance(
    target: Target, geometry: Geometry, plan: Plan, starts: Starts, chains: Chains
) -> Arrays:
    """Each chain's draws and statistics, and the step size that it arrived at."""
    geometry = geometry._replace(root=np.stack([geometry.root, np.linalg.inv(geometry.root)]))
    with device_for(len(chains) * EVALUATIONS_A_CHAIN * target.followed.milliseconds):
        # A cluster's worker may have more devices than the client that made the batch.
        rows = np.resize(np.arange(len(chains)), len(chains) + -len(chains) % len(devices()))
        (followed, model), geometry = place((target, geometry))
        run = _run if model is None else functools.partial(_run_corrected, model)
        stretch = run(followed, geometry, plan, starts[rows], chains[rows])
    return {name: x[: len(chains)] for name, x in stretch.items()}


def _run(
    hierarchy: Hierarchy, geometry: Geometry, plan: Plan, starts: Starts, chains: Chains
) -> Arrays:
    shared, batch = (hierarchy, geometry, place(plan)), place((starts, chains), batched=True)
    draws, step_size = jax.device_get(compiled(_advance)(shared, batch))
    made = slice(plan.first, plan.first + plan.iterations)
    return {name: x[:, made].copy() for name, x in draws.items()} | {
        "surrogate_rejected": np.zeros((len(chains), plan.iterations), bool),
        "step_size": step_size[:, None],
    }


def _run_corrected(
    model: Hierarchy,
    surrogate: Hierarchy,
    geometry: Geometry,
    plan: Plan,
    starts: Starts,
    chains: Chains,
) -> Arrays:
    """The model accepts or rejects where each draw's moves end, so the draws are exactly its own.

    Done between calls, this leaves the chain's long program the same for any grid of the model.
    """

    def excess_at(positions: Starts) -> Float[np.ndarray, " chain"]:
        shared = (model, surrogate, geometry.approximation)
        return np.asarray(compiled(_excess)(shared, place(positions, batched=True)))

    def moved(first: int, iterations: int, starts: Starts) -> Arrays:
        part = plan._replace(first=first, iterations=iterations)
        return _run(surrogate, geometry, part, starts, chains)

    streams = (np.random.default_rng([plan.seed, plan.stretch, chain]) for chain in chains)
    allowances = np.array([stream.exponential(size=plan.iterations) for stream in streams])
    excess, draws = excess_at(starts), [moved(0, 0, starts)]
    for first, allowance in enumerate(allowances.T):
        draw = moved(first, 1, starts)
        rival = excess_at(draw["position"][:, 0])
        taken = rival > excess - allowance
        starts = np.where(taken[:, None], draw["position"][:, 0], starts)
        excess = np.where(taken, rival, excess)
        draw["position"][:, 0], draw["surrogate_rejected"][:, 0] = starts, ~taken
        draw["failed_solves"][:, 0] += ~np.isfinite(rival)
        draws.append(draw)
    return {name: np.concatenate([each[name] for each in draws], 1) for name in draws[0]}


def _excess(shared: tuple[Hierarchy, Hierarchy, Approximation], positions: Array) -> Array:
    """The model's log-likelihood less the surrogate's."""

    def at(shared: tuple[Hierarchy, Hierarchy, Approximation], position: Position) -> Array:
        model, surrogate, approximation = shared
        subjects = model.subjects_at(position, approximation)
        return jnp.sum(model.log_likelihoods(subjects) - surrogate.log_likelihoods(subjects))

    return map_devices(at, shared, positions, batch_on_gpu(shared[0].share))


def _advance(shared: tuple[Hierarchy, Geometry, Plan], batch: PyTree) -> PyTree:
    return map_devices(_chain, shared, batch, batch_on_gpu(shared[0].share))


def _chain(shared: tuple[Hierarchy, Geometry, Plan], job: tuple[Array, Array]) -> PyTree:
    (hierarchy, geometry, plan), (start, chain) = shared, job
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(plan.seed), chain), plan.stretch)
    (approximation, centre, roots, archive), tuned = geometry, plan.acceptance > 0
    begin_tuning, tune = dual_averaging(gamma=0.15)

    def potential(position: Array) -> Array:
        return hierarchy.potential(position, approximation)

    # One loop makes both moves, so that each is compiled once. In a random order they are
    # reversible together, so one correction serves. NUTS has the middle one of three turns, so
    # that chains side by side all take it at once.
    def take(turn: Array, carry: tuple) -> tuple:
        last, step_size, tuning, kept = carry
        iteration, slot = jnp.divmod(turn, 3)
        is_nuts, ends, jumps_first = slot == 1, slot == 2, nuts_last[iteration]
        move = 2 * iteration + 1 + (ends | (is_nuts & jumps_first))
        own = jax.random.split(jax.random.fold_in(key, move))[0]

        def jump_or_wait() -> Draw:
            return jax.lax.cond(
                ends != jumps_first,
                lambda: jump(hierarchy, approximation, archive, last, plan.jumps, own),
                lambda: last,
            )

        draw = jax.lax.cond(
            is_nuts,
            lambda: nuts(potential, centre, roots, last, step_size, plan.depths, own),
            jump_or_wait,
        )
        # Unrounded, this feedback would magnify the last digits, in which devices differ.
        shortfall = plan.acceptance - jnp.round(draw.acceptance_rate, 3)
        tuning = optax.tree.where(is_nuts, tune(shortfall, tuning), tuning)
        step_size = jnp.where(tuned & is_nuts, jnp.exp(tuning[0]).clip(max=LONGEST_STEP), step_size)
        kept = jax.tree.map(lambda all, x: all.at[iteration].set(x), kept, draw)
        following = optax.tree.where(ends, blank._replace(position=draw.position), draw)
        return following, step_size, tuning, kept

    count, real = jnp.zeros((), int), jnp.zeros(())
    blank = Draw(start, real, count, count, real, count > 0, count)
    nuts_last = jax.random.bernoulli(jax.random.fold_in(key, 2 * STRETCH + 1), shape=(STRETCH,))
    empty = jax.tree.map(lambda x: jnp.zeros((STRETCH, *x.shape), x.dtype), blank)
    carry = (blank, plan.step_size, begin_tuning(jnp.log(plan.step_size)), empty)
    turns = (3 * plan.first, 3 * (plan.first + plan.iterations))
    *_, tuning, kept = jax.lax.fori_loop(*turns, take, carry)
    settled = jnp.exp(tuning[1]).clip(max=LONGEST_STEP)
    return kept._asdict(), jnp.where(tuned, settled, plan.step_size)
