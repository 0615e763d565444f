"""The two moves of a chain. Each is reversible, so either may serve as a proposal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcode.numerics.normal import log_ndtr
from jaxcode.sampling.approximation import Approximation
from jaxcode.sampling.hierarchy import Hierarchy, Position
from jaxcode.sampling.leapfrog import Potential
from jaxcode.sampling.nuts import Depths, transition

RIDGE = 1e-6
SHORTEST = 0.15
"""The least share of a difference between draws that a jump takes."""


class Draw(NamedTuple):
    position: Position
    energy: Array
    n_steps: Array
    shortened_steps: Array
    acceptance_rate: Array
    diverging: Array
    failed_solves: Array


def nuts(
    potential: Potential,
    centre: Float[ArrayLike, " hyper"],
    roots: Float[ArrayLike, "2 hyper hyper"],
    last: Draw,
    step_size: Array,
    depths: Depths,
    key: PRNGKeyArray,
) -> Draw:
    """In its first coordinates the posterior is thought to have this `centre`, and a covariance
    with the first of these `roots`. The second is its inverse. The others are standard normal.
    """
    (root, inverse), start = jnp.asarray(roots), last.position

    def position_of(white: Array) -> Position:
        return jnp.concatenate([centre + root @ white[: len(root)], white[len(root) :]])

    white = jnp.concatenate([inverse @ (start[: len(root)] - centre), start[len(root) :]])

    end, statistics = transition(
        lambda white: potential(position_of(white)), white, step_size, depths, key
    )
    statistics = statistics._replace(failed_solves=statistics.failed_solves + last.failed_solves)
    return Draw(position_of(end.position), end.energy, *statistics)


def jump(
    hierarchy: Hierarchy,
    approximation: Approximation,
    archive: Float[ArrayLike, "draw subject position"],
    last: Draw,
    count: ArrayLike,
    key: PRNGKeyArray,
) -> Draw:
    """Metropolis proposals, which each subject takes or leaves alone.

    They reach a subject's second mode, or the far end of a curved ridge, where NUTS seldom goes
    and then stays long. One in four is a draw from the population. The others step along the
    difference between two of the subject's earlier draws (ter Braak & Vrugt 2008).
    """
    if not hierarchy.n_offsets:
        return last
    group, scales, offsets = hierarchy.split(last.position)
    change, archive = hierarchy.around(group, scales, approximation), jnp.asarray(archive)
    root, subjects = change.root, jnp.arange(len(change.root))
    to_z = jnp.linalg.solve(root.mT @ root + RIDGE * jnp.eye(root.shape[2]), root.mT)

    def propose(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, score, failed = carry
        # Random bits are slow to compile, so one call gives all that a turn needs.
        noise = jax.random.normal(jax.random.fold_in(key, i), (z.shape[1] + 5, len(z)))
        *picks, kind, length, chance = jnp.exp(log_ndtr(noise[:5]))
        one, other = (archive[(pick * len(archive)).astype(int), subjects] for pick in picks)
        step = jnp.minimum(SHORTEST + length, 1)[:, None] * jnp.sum(
            to_z * (one - other)[:, None], 2
        )
        # The first turn scores the present values, so that the likelihood is compiled once.
        fresh = (kind < 0.25) & (i > 0)
        proposal = hierarchy.active * jnp.where(fresh[:, None], noise[5:].T, z + (i > 0) * step)
        rival = hierarchy.log_likelihoods(change.coordinates(proposal))
        prior = jnp.where(fresh, 0, jnp.sum(z**2 - proposal**2, 1) / 2)
        taken = rival + prior > score + jnp.log(chance)
        z, score = jnp.where(taken[:, None], proposal, z), jnp.where(taken, rival, score)
        return z, score, failed + ~jnp.isfinite(rival).all()

    z = hierarchy.deviations(change, offsets)[0]
    unscored = (z, jnp.full(len(z), -jnp.inf), last.failed_solves)
    z, _, failed = jax.lax.fori_loop(0, count + 1, propose, unscored)
    position = last.position.at[hierarchy.n_hyper :].set(hierarchy.offsets(change, z))
    return last._replace(position=position, failed_solves=failed)
