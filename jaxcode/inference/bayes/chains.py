"""A compiled stretch of a chain: NumPyro's NUTS, in turn with jumps of single subjects."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.hmc_util import dual_averaging

from jaxcode.devices import map_lanes, place
from jaxcode.inference.bayes.hierarchy import Hierarchy
from jaxcode.inference.bayes.moves import Draw, Geometry, jump, nuts
from jaxcode.inference.bayes.sketches import Sketch

STRETCH = 125
JUMPS = 8


class Target(NamedTuple):
    """A `guide` is a cheaper version of the model, on a coarser grid or to a looser tolerance.

    Moves follow the guide, and the model itself accepts or rejects where they end. So the draws
    are exactly the model's.
    """

    hierarchy: Hierarchy
    guide: Hierarchy | None = None

    def correct(
        self, sketch: Sketch, last: Draw, excess: Array, found: Draw, key: PRNGKeyArray
    ) -> tuple[Draw, Array]:
        """`excess` is the model's log-likelihood less the guide's, where the chain stands."""
        if self.guide is None:
            return found, excess
        own = self.hierarchy.subjects_at(found.position, sketch)
        rival = jnp.sum(self.hierarchy.log_likelihoods(own) - self.guide.log_likelihoods(own))
        taken = rival > excess - jax.random.exponential(key)
        position = jnp.where(taken, found.position, last.position)
        failed = found.failed_solves + ~jnp.isfinite(rival)
        rejected = found.surrogate_rejected + jnp.where(taken, 0, 0.5)
        kept = found._replace(position=position, failed_solves=failed, surrogate_rejected=rejected)
        return kept, jnp.where(taken, rival, excess)


class Plan(NamedTuple):
    """With `acceptance` above 0 the step size adapts toward that rate."""

    iterations: int
    step_size: float
    acceptance: float
    seed: int
    stretch: int
    shallow: bool


def advance(
    target: Target, geometry: Geometry, plan: Plan, starts: np.ndarray, chains: np.ndarray
) -> dict[str, np.ndarray]:
    """Each chain's draws and statistics, and the step size that it arrived at."""
    shared, lanes = place((target, geometry, plan), False), place((starts, chains), True)
    found, step_size = jax.device_get(_advance(shared, lanes))
    return {k: x[:, : plan.iterations] for k, x in found.items()} | {"step_size": step_size}


@jax.jit
def _advance(shared: Any, lanes: Any) -> Any:
    return map_lanes(_chain, shared, lanes)


def _chain(shared: tuple[Target, Geometry, Plan], lane: tuple[Array, Array]) -> Any:
    (target, geometry, plan), (start, chain) = shared, lane
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(plan.seed), chain), plan.stretch)
    followed, tuned = target.guide or target.hierarchy, plan.acceptance > 0
    begin_tuning, tune = dual_averaging(gamma=0.15)

    # One loop makes both moves, so that the correction is compiled once. Turn 0 proposes
    # nothing, and serves to score the start.
    def take(turn: Array, carry: tuple) -> tuple:
        last, excess, step_size, tuning, kept = carry
        first, second = jax.random.split(jax.random.fold_in(key, turn))
        odd = turn % 2 == 1
        found = jax.lax.cond(
            odd,
            lambda: nuts(followed, geometry, last.position, step_size, plan.shallow, first),
            lambda: jump(followed, geometry.sketch, last, JUMPS * (turn > 0), first),
        )
        found, excess = target.correct(geometry.sketch, last, excess, found, second)
        # Unrounded, this feedback would magnify the last digits, in which devices differ.
        shortfall = plan.acceptance - jnp.round(found.acceptance_rate, 3)
        tuning = optax.tree.where(odd, tune(shortfall, tuning), tuning)
        step_size = jnp.where(tuned & odd, jnp.exp(tuning[0]), step_size)
        kept = jax.tree.map(lambda all, x: all.at[(turn - 1) // 2].set(x), kept, found)
        return found, excess, step_size, tuning, kept

    count, real = jnp.zeros((), int), jnp.zeros(())
    first = Draw(start, count > 0, count, real, real, count, real)
    empty = jax.tree.map(lambda x: jnp.zeros((STRETCH, *x.shape), x.dtype), first)
    carry = (first, real - jnp.inf, plan.step_size, begin_tuning(jnp.log(plan.step_size)), empty)
    *_, tuning, kept = jax.lax.fori_loop(0, 2 * plan.iterations + 1, take, carry)
    return kept._asdict(), jnp.where(tuned, jnp.exp(tuning[1]), plan.step_size)
