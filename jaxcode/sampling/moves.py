"""The two moves of a chain. Each is reversible, so either may serve as a proposal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcode.results.diagnostics import DEEPEST
from jaxcode.sampling.approximation import Approximation
from jaxcode.sampling.hierarchy import Hierarchy, Position
from jaxcode.sampling.leapfrog import Potential
from jaxcode.sampling.nuts import transition

SHALLOW = 5
"""A depth of tree. Before the geometry is known, short paths teach as much as long ones."""


class Draw(NamedTuple):
    position: Position
    energy: Array
    n_steps: Array
    shortened_steps: Array
    acceptance_rate: Array
    diverging: Array
    failed_solves: Array
    surrogate_rejected: Array
    """The share of the draw's two moves that the model turned down."""


def nuts(
    potential: Potential,
    root: Float[ArrayLike, "hyper hyper"],
    start: Position,
    step_size: Array,
    shallow: ArrayLike,
    key: PRNGKeyArray,
) -> Draw:
    """`root @ root.T` is the inverse mass matrix of the first coordinates. The others have 1."""
    root = jnp.asarray(root)

    def position_of(move: Array) -> Position:
        return start + jnp.concatenate([root @ move[: len(root)], move[len(root) :]])

    deepest = jnp.where(shallow, SHALLOW, DEEPEST)
    end, statistics = transition(
        lambda move: potential(position_of(move)), 0 * start, step_size, deepest, key
    )
    return Draw(position_of(end.position), end.energy, *statistics, jnp.zeros(()))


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
