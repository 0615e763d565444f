"""Many minimisations side by side, on Optax.

The loop makes one evaluation a turn, whether it is starting a step or shortening one. So the
objective is compiled once, and under `vmap` no fit waits for another's line search.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxcode.devices import map_lanes, place
from jaxcode.inference.density import Density, Objective

LBFGS = optax.chain(optax.scale_by_lbfgs(memory_size=20), optax.scale(-1.0))
EVALUATIONS_A_CHUNK = 200
LONGEST_STEP = 2.0
MOST_TRIES = 16


class Search(NamedTuple):
    """The next trial is `point + step · direction`, with the step between `short` and `long`."""

    point: Float[Array, " position"]
    loss: Float[Array, ""]
    gradient: Float[Array, " position"]
    log_likelihoods: Float[Array, " block"]
    direction: Float[Array, " position"]
    optimiser: Any
    step: Float[Array, ""]
    short: Float[Array, ""]
    long: Float[Array, ""]
    tries: Int[Array, ""]
    quiet_steps: Int[Array, ""]
    evaluations: Int[Array, ""]
    done: Bool[Array, ""]


class Optimiser(NamedTuple):
    """`method` is any Optax optimiser, or None for L-BFGS with a line search."""

    method: optax.GradientTransformation | None = None
    max_steps: int = 5000


def minimise(
    density: Density,
    objectives: Objective,
    starts: Float[Any, "lane position"],
    wanted: int,
    tolerance: float,
    optimiser: Optimiser,
) -> Search:
    """Minimise the first `wanted` lanes until a step promises a gain below `tolerance`."""
    objectives, starts, spare = place((objectives, starts, np.arange(len(starts)) >= wanted), True)
    search = _begin(starts, spare, objectives.response.shape[1], optimiser.method)
    for spent in range(0, optimiser.max_steps, EVALUATIONS_A_CHUNK):
        limits = place((tolerance, min(spent + EVALUATIONS_A_CHUNK, optimiser.max_steps)), False)
        search = _advance((density, *limits), (objectives, search), optimiser.method)
        if jax.device_get(search.done).all():
            break
    return jax.device_get(search._replace(optimiser=None))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _begin(
    starts: Array, spare: Array, blocks: int, method: optax.GradientTransformation | None
) -> Search:
    def begin(start: Array, done: Array) -> Search:
        flat, count = jnp.zeros_like(start), jnp.zeros((), int)
        zero, one, endless = jnp.array([0, 1, jnp.inf], start.dtype)
        state = (method or LBFGS).init(start)
        unknown = jnp.full(blocks, -endless)
        line = (one, zero, endless, count)
        return Search(start, endless, flat, unknown, flat, state, *line, count, count, done)

    return jax.vmap(begin)(starts, spare)


@functools.partial(jax.jit, static_argnums=2)
def _advance(shared: Any, lanes: Any, method: optax.GradientTransformation | None) -> Search:
    def advance(shared: tuple[Density, float, int], lane: tuple[Objective, Search]) -> Search:
        (density, tolerance, limit), (objective, search) = shared, lane
        return jax.lax.while_loop(
            lambda search: ~search.done & (search.evaluations < limit),
            lambda search: _turn(density, objective, search, tolerance, method),
            search,
        )

    return map_lanes(advance, shared, lanes)


def _turn(
    density: Density,
    objective: Objective,
    search: Search,
    tolerance: float,
    method: optax.GradientTransformation | None,
) -> Search:
    point = search.point + search.step * search.direction
    loss, gradient, log_likelihoods = objective.value_and_grad(density, point)
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    rounding = 16 * jnp.finfo(loss.dtype).eps
    least = jnp.maximum(tolerance, 5 * rounding)
    direction: Any
    direction, state = optax.with_extra_args_support(method or LBFGS).update(
        gradient,
        search.optimiser,
        point,
        value=loss,
        grad=gradient,
        value_fn=lambda point: objective.value_and_grad(density, point)[0],
    )
    if method is None:
        # The weak Wolfe conditions. Where rounding hides the change in loss, the slopes decide.
        slope, new_slope = search.gradient @ search.direction, gradient @ search.direction
        hidden = jnp.abs(loss - search.loss) < rounding * jnp.abs(loss)
        fell = loss <= search.loss + 1e-4 * search.step * slope
        lower = finite & jnp.where(hidden, new_slope <= -0.8 * slope, fell)
        accept = lower & ((new_slope >= 0.9 * slope) | (search.tries >= 3))
        # A step that met no curvature can spoil the memory, which then starts afresh.
        downhill = gradient @ direction < 0
        direction, state = optax.tree.where(
            downhill, (direction, state), (-gradient, LBFGS.init(point))
        )
        promise = -gradient @ direction
        step = jnp.minimum(1, LONGEST_STEP / jnp.abs(direction).max())
    else:
        lower = accept = finite
        promise, step = gradient @ gradient / 1e3, jnp.ones_like(loss)

    quiet_steps = jnp.where(promise < least, search.quiet_steps + 1, 0)
    moved = Search(
        *(point, loss, gradient, log_likelihoods, direction, state),
        *(step, jnp.zeros_like(loss), jnp.full_like(loss, jnp.inf), search.tries * 0),
        *(quiet_steps, search.evaluations, (quiet_steps >= 3) | (promise < least * 1e-3)),
    )
    short = jnp.where(lower, search.step, search.short)
    long = jnp.where(lower, search.long, search.step)
    retried = search._replace(
        step=jnp.where(jnp.isfinite(long), short + 0.3 * (long - short), 3 * short),
        short=short,
        long=long,
        tries=search.tries + 1,
        done=(search.tries >= MOST_TRIES) | (search.evaluations == 0),
    )
    following: Any = optax.tree.where(accept, moved, retried)
    return following._replace(evaluations=search.evaluations + 1)
