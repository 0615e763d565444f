"""The two moves of a chain. Each is reversible, so either may serve as a proposal."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.infer.hmc import hmc

from jaxcode.results.diagnostics import DEEPEST
from jaxcode.sampling.approximation import Approximation
from jaxcode.sampling.hierarchy import Hierarchy, Position

SHALLOW = 5
"""A depth of tree. Before the geometry is known, short paths teach as much as long ones."""


class Draw(NamedTuple):
    position: Position
    diverging: Array
    n_steps: Array
    energy: Array
    acceptance_rate: Array
    failed_solves: Array
    surrogate_rejected: Array
    """The share of the draw's two moves that the model turned down."""


def nuts(
    potential: Callable[[Position, Callable], Array],
    root: Float[Array, "hyper hyper"],
    start: Position,
    step_size: Array,
    shallow: ArrayLike,
    key: PRNGKeyArray,
) -> Draw:
    """One transition on any potential, which reports a failed solve to the function it is given.

    `root @ root.T` is the inverse mass matrix of the first coordinates. The others have 1.
    """
    # Made from a chain's own value, so that under `vmap` each chain has its own count.
    failures = jax.new_ref(jnp.isnan(start[0]).astype(int))

    def count(failed: Array) -> None:
        failures[...] += failed

    def position_of(move: Array) -> Position:
        return start + jnp.concatenate([root @ move[: len(root)], move[len(root) :]])

    begin, transition = hmc(lambda move: potential(position_of(move), count))
    fixed: Any = {"adapt_step_size": False, "adapt_mass_matrix": False, "rng_key": key}
    state = begin(jnp.zeros_like(start), 1, step_size, max_tree_depth=(SHALLOW, DEEPEST), **fixed)
    # NumPyro keeps to the first depth during its warm-up, which here is iteration 0.
    state = transition(state._replace(i=jnp.where(shallow, 0, 1)))
    statistics = (state.diverging, state.num_steps, state.energy, state.accept_prob)
    return Draw(position_of(state.z), *statistics, failures[...], jnp.zeros(()))


def jump(
    hierarchy: Hierarchy, approximation: Approximation, last: Draw, count: Array, key: PRNGKeyArray
) -> Draw:
    """Metropolis proposals from the population, which each subject takes or leaves alone.

    They reach a subject's second mode, or the far end of a curved ridge, where NUTS seldom goes
    and then stays long.
    """
    if not hierarchy.n_offsets:
        return last
    group, scales, offsets = hierarchy.split(last.position)
    change = hierarchy.around(group, scales, approximation)

    def propose(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, score, failed = carry
        first, second = jax.random.split(jax.random.fold_in(key, i))
        # The first turn scores the present values, so that the likelihood is compiled once.
        proposal = jnp.where(i == 0, z, hierarchy.active * jax.random.normal(first, z.shape))
        rival = hierarchy.log_likelihoods(change.coordinates(proposal))
        taken = rival > score - jax.random.exponential(second, rival.shape)
        z, score = jnp.where(taken[:, None], proposal, z), jnp.where(taken, rival, score)
        return z, score, failed + ~jnp.isfinite(rival).all()

    z = hierarchy.deviations(change, offsets)[0]
    unscored = (z, jnp.full(len(z), -jnp.inf), last.failed_solves)
    z, _, failed = jax.lax.fori_loop(0, count + 1, propose, unscored)
    position = last.position.at[hierarchy.n_hyper :].set(hierarchy.offsets(change, z))
    return last._replace(position=position, failed_solves=failed)
