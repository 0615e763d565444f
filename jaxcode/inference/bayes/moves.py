"""The two moves of a chain. Each is reversible, so either may serve as a proposal."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.infer.hmc import hmc
from numpyro.infer.util import potential_energy

from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.sketches import Sketch

SHALLOW, DEEPEST = 5, 9
"""Depths of tree. Before the geometry is known, short paths teach as much as long ones."""


class Geometry(NamedTuple):
    """NUTS moves the group's coordinates and the log spreads along the columns of `root`."""

    sketch: Sketch
    root: Float[Any, "hyper hyper"]


class Draw(NamedTuple):
    position: Array
    diverging: Array
    n_steps: Array
    energy: Array
    acceptance_rate: Array
    failed_solves: Array
    surrogate_rejected: Array
    """The share of the draw's two moves that the model turned down."""


def nuts(
    hierarchy: Hierarchy,
    geometry: Geometry,
    start: Array,
    step_size: Array,
    shallow: ArrayLike,
    key: PRNGKeyArray,
) -> Draw:
    # Made from a lane's own value, so that under `vmap` each lane has its own count.
    failures = jax.new_ref(jnp.isnan(start[0]).astype(int))

    def count(failed: Array) -> None:
        failures[...] += failed

    def position_of(move: Array) -> Array:
        hyper = len(geometry.root)
        return start + jnp.concatenate([geometry.root @ move[:hyper], move[hyper:]])

    def potential(move: Array) -> Array:
        group, log_spread, offsets = hierarchy.split(position_of(move))
        sites = {
            s.label: hierarchy.element(s).raw(group[np.array(s.levels)]) for s in hierarchy.sites
        }
        values = sites | {"spread": log_spread, "offsets": offsets}
        return potential_energy(hierarchy, (geometry.sketch, True, count), {}, values)

    begin, transition = hmc(potential)
    fixed: Any = {"adapt_step_size": False, "adapt_mass_matrix": False, "rng_key": key}
    state = begin(jnp.zeros_like(start), 1, step_size, max_tree_depth=(SHALLOW, DEEPEST), **fixed)
    # NumPyro keeps to the first depth during its warm-up, which here is iteration 0.
    state = transition(state._replace(i=jnp.where(shallow, 0, 1)))
    statistics = (state.diverging, state.num_steps, state.energy, state.accept_prob)
    return Draw(position_of(state.z), *statistics, failures[...], jnp.zeros(()))


def jump(hierarchy: Hierarchy, sketch: Sketch, last: Draw, count: Array, key: PRNGKeyArray) -> Draw:
    """Metropolis proposals from the population, which each subject takes or leaves alone.

    They reach a subject's second mode, or the far end of a curved ridge, where NUTS seldom goes
    and then stays long.
    """
    if not hierarchy.n_offsets:
        return last
    group, log_spread, _ = hierarchy.split(last.position)
    here, spread = hierarchy.subjects_at(last.position, sketch), jnp.exp(log_spread)

    def propose(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        own, score, failed = carry
        first, second = jax.random.split(jax.random.fold_in(key, i))
        away = hierarchy.scale(spread) * jax.random.normal(first, own.shape)
        # The first turn scores the present values, so that the likelihood is compiled once.
        other = jnp.where(i == 0, own, group[hierarchy.level] + away)
        rival = hierarchy.log_likelihoods(other)
        taken = rival > score - jax.random.exponential(second, rival.shape)
        own, score = jnp.where(taken[:, None], other, own), jnp.where(taken, rival, score)
        return own, score, failed + ~jnp.isfinite(rival).all()

    unscored = (here, jnp.full(len(here), -jnp.inf), last.failed_solves)
    own, _, failed = jax.lax.fori_loop(0, count + 1, propose, unscored)
    offsets = hierarchy.offsets_of(group, spread, own, sketch)
    position = jnp.concatenate([group, log_spread, offsets])
    return last._replace(position=position, failed_solves=failed)
