"""Many minimisations side by side, on Optax.

The loop makes one evaluation a turn, whether it is starting a step or shortening one. So the
objective is compiled once, and under `vmap` no fit waits for another's line search.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxcode.execution.compiling import compiled
from jaxcode.execution.devices import map_batch, place
from jaxcode.likelihood.linked import LinkedTask
from jaxcode.likelihood.objective import Objective

LBFGS = optax.chain(optax.scale_by_lbfgs(memory_size=20), optax.scale(-1.0))
EVALUATIONS_A_CHUNK = 200
LONGEST_STEP = 2.0
MOST_TRIES = 16
QUIET, MOST_QUIET_STEPS = 1e-9, 10
"""A few steps that promise less polish the last digits. Toward a limit they would go on and on."""


class State(NamedTuple):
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
    task: LinkedTask,
    objectives: Objective,
    starts: Float[Any, "job position"],
    wanted: int,
    tolerance: float,
    optimiser: Optimiser,
    milliseconds: float,
) -> State:
    """Minimise the first `wanted` objectives until a step promises a gain below `tolerance`.

    `milliseconds` is roughly how long all the calls of this shape will take.
    """
    starts, spare = place((starts, np.arange(len(starts)) >= wanted), True)
    begin, advance = compiled(_begin, 0, (2, 3)), compiled(_advance, milliseconds, (2,))
    state = begin(starts, spare, objectives.response.shape[1], optimiser.method)
    for spent in range(0, optimiser.max_steps, EVALUATIONS_A_CHUNK):
        limits = place((tolerance, min(spent + EVALUATIONS_A_CHUNK, optimiser.max_steps)), False)
        state = advance((task, *limits), (objectives, state), optimiser.method)
        if jax.device_get(state.done).all():
            break
    return jax.device_get(state._replace(optimiser=None))


def _begin(
    starts: Array, spare: Array, blocks: int, method: optax.GradientTransformation | None
) -> State:
    def begin(start: Array, done: Array) -> State:
        flat, count = jnp.zeros_like(start), jnp.zeros((), int)
        zero, one, endless = jnp.array([0, 1, jnp.inf], start.dtype)
        memory = (method or LBFGS).init(start)
        unknown = jnp.full(blocks, -endless)
        line = (one, zero, endless, count)
        return State(start, endless, flat, unknown, flat, memory, *line, count, count, done)

    return jax.vmap(begin)(starts, spare)


def _advance(shared: Any, batch: Any, method: optax.GradientTransformation | None) -> State:
    def advance(shared: tuple[LinkedTask, float, int], job: tuple[Objective, State]) -> State:
        (task, tolerance, limit), (objective, state) = shared, job
        return jax.lax.while_loop(
            lambda state: ~state.done & (state.evaluations < limit),
            lambda state: _turn(task, objective, state, tolerance, method),
            state,
        )

    return map_batch(advance, shared, batch)


def _turn(
    task: LinkedTask,
    objective: Objective,
    state: State,
    tolerance: float,
    method: optax.GradientTransformation | None,
) -> State:
    point = state.point + state.step * state.direction
    loss, gradient, log_likelihoods = objective.value_and_grad(task, point)
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
    rounding = 16 * jnp.finfo(loss.dtype).eps
    least = jnp.maximum(tolerance, 5 * rounding)
    direction: Any
    direction, memory = optax.with_extra_args_support(method or LBFGS).update(
        gradient,
        state.optimiser,
        point,
        value=loss,
        grad=gradient,
        value_fn=lambda point: objective.value_and_grad(task, point)[0],
    )
    if method is None:
        # The weak Wolfe conditions. Where rounding hides the change in loss, the slopes decide.
        slope, new_slope = state.gradient @ state.direction, gradient @ state.direction
        hidden = jnp.abs(loss - state.loss) < max(rounding, 1e-10) * jnp.abs(loss)
        fell = loss <= state.loss + 1e-4 * state.step * slope
        lower = finite & jnp.where(hidden, new_slope <= -0.8 * slope, fell)
        accept = lower & ((new_slope >= 0.9 * slope) | (state.tries >= 3))
        # A step that met no curvature can spoil the memory, which then starts afresh.
        downhill = gradient @ direction < 0
        direction, memory = optax.tree.where(
            downhill, (direction, memory), (-gradient, LBFGS.init(point))
        )
        promise = -gradient @ direction
        step = jnp.minimum(1, LONGEST_STEP / jnp.abs(direction).max())
    else:
        lower = accept = finite
        promise, step = gradient @ gradient / 1e3, jnp.ones_like(loss)

    quiet_steps = jnp.where(promise < jnp.maximum(least, QUIET), state.quiet_steps + 1, 0)
    settled = quiet_steps >= jnp.where(promise < least, 3, MOST_QUIET_STEPS)
    moved = State(
        *(point, loss, gradient, log_likelihoods, direction, memory),
        *(step, jnp.zeros_like(loss), jnp.full_like(loss, jnp.inf), state.tries * 0),
        *(quiet_steps, state.evaluations, settled | (promise < least * 1e-3)),
    )
    short = jnp.where(lower, state.step, state.short)
    long = jnp.where(lower, state.long, state.step)
    retried = state._replace(
        step=jnp.where(jnp.isfinite(long), short + 0.3 * (long - short), 3 * short),
        short=short,
        long=long,
        tries=state.tries + 1,
        done=(state.tries >= MOST_TRIES) | (state.evaluations == 0),
    )
    following: Any = optax.tree.where(accept, moved, retried)
    return following._replace(evaluations=state.evaluations + 1)
