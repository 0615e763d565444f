"""One turn of a minimisation, on Optax.

A turn makes one evaluation, whether it is starting a step or shortening one. So the objective is
compiled once, and under `vmap` no fit waits for another's line search.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxcode.fitting.bfgs import quasi_newton
from jaxcode.likelihood.linked import LinkedTask
from jaxcode.likelihood.objective import Objective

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
    """`method` is any Optax optimiser, or None for BFGS with a line search."""

    method: optax.GradientTransformation | None = None
    max_steps: int = 5000


def begin(
    start: Float[Array, " position"],
    blocks: int,
    done: Bool[Array, ""],
    method: optax.GradientTransformation | None,
) -> State:
    flat, count = jnp.zeros_like(start), jnp.zeros((), int)
    zero, one, endless = jnp.array([0, 1, jnp.inf], start.dtype)
    memory, unknown = (method or quasi_newton(len(start))).init(start), jnp.full(blocks, -endless)
    line = (one, zero, endless, count)
    return State(start, endless, flat, unknown, flat, memory, *line, count, count, done)


def turn(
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
    transformation = method or quasi_newton(len(point))
    direction, memory = optax.with_extra_args_support(transformation).update(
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
            downhill, (direction, memory), (-gradient, transformation.init(point))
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
