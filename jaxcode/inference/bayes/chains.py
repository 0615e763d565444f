"""A compiled stretch of NumPyro's NUTS, in coordinates where the posterior is nearly round."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ref import swap
from jaxtyping import Array, Float
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import potential_energy

from jaxcode.devices import map_lanes, place
from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.sketches import Sketch

STRETCH = 125
DEEPEST = 9


class Geometry(NamedTuple):
    """A position holds the group's coordinates, the log spreads, and then the subjects' offsets.

    The sampler moves the first two kinds along the columns of `root`.
    """

    sketch: Sketch
    root: Float[Any, "hyper hyper"]


class Plan(NamedTuple):
    """With `target` above 0 the step size adapts toward that rate of acceptance."""

    iterations: int
    step_size: float
    target: float
    seed: int
    stretch: int


def split_position(hierarchy: Hierarchy, position: Any) -> tuple[Any, Any, Any]:
    groups, hyper = hierarchy.n_levels, hierarchy.n_levels + len(hierarchy.spread_labels)
    return position[..., :groups], position[..., groups:hyper], position[..., hyper:]


def advance(
    hierarchy: Hierarchy, geometry: Geometry, plan: Plan, starts: np.ndarray, chains: np.ndarray
) -> dict[str, np.ndarray]:
    """Each chain's draws and statistics, and the step size that it arrived at."""
    shared, lanes = place((hierarchy, geometry, plan), False), place((starts, chains), True)
    found, step_size = jax.device_get(_advance(shared, lanes))
    return {k: x[:, : plan.iterations] for k, x in found.items()} | {"step_size": step_size}


@jax.jit
def _advance(shared: Any, lanes: Any) -> Any:
    return map_lanes(_chain, shared, lanes)


def _chain(shared: tuple[Hierarchy, Geometry, Plan], lane: tuple[Array, Array]) -> Any:
    (hierarchy, geometry, plan), (start, chain) = shared, lane
    failures = jax.new_ref(0 * chain)

    def count(failed: Array) -> None:
        failures[...] += failed

    def position_of(move: Array) -> Array:
        hyper = len(geometry.root)
        return start + jnp.concatenate([geometry.root @ move[:hyper], move[hyper:]])

    def potential(move: Array) -> Array:
        group, log_spread, offsets = split_position(hierarchy, position_of(move))
        sites = {
            s.label: hierarchy.element(s).raw(group[np.array(s.levels)]) for s in hierarchy.sites
        }
        values = sites | {"spread": log_spread, "offsets": offsets}
        return potential_energy(hierarchy, (geometry.sketch, True, count), {}, values)

    begin, transition = hmc(potential)
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(plan.seed), chain), plan.stretch)
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "max_tree_depth": DEEPEST}
    state = begin(jnp.zeros_like(start), 0, plan.step_size, rng_key=key, **fixed)
    begin_tuning, tune = dual_averaging(gamma=0.15)

    def record(state: Any) -> dict[str, Array]:
        return {
            "position": position_of(state.z),
            "diverging": state.diverging,
            "n_steps": state.num_steps,
            "energy": state.energy,
            "acceptance_rate": state.accept_prob,
            "failed_solves": swap(failures, ..., 0 * chain),
        }

    def iterate(i: Array, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        state, tuning, kept = carry
        state = transition(state)
        tuning = tune(plan.target - state.accept_prob, tuning)
        step_size = jnp.where(plan.target > 0, jnp.exp(tuning[0]), plan.step_size)
        state = state._replace(adapt_state=state.adapt_state._replace(step_size=step_size))
        return state, tuning, jax.tree.map(lambda all, x: all.at[i].set(x), kept, record(state))

    empty = jax.tree.map(lambda x: jnp.zeros((STRETCH, *x.shape), x.dtype), record(state))
    carry = (state, begin_tuning(jnp.log(plan.step_size)), empty)
    _, tuning, kept = jax.lax.fori_loop(0, plan.iterations, iterate, carry)
    return kept, jnp.where(plan.target > 0, jnp.exp(tuning[1]), plan.step_size)
