"""The one Diffrax solve. All trials form one system, each on its own time rescaled to [0, 1]."""

import functools
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxcode.dynamics.beliefs import Beliefs, ByTrial, Display
from jaxcode.dynamics.laws import AbstractExplicitLaw, AbstractLaw, Spread
from jaxcode.numerics.status import Status


class Solution(NamedTuple):
    precision: ByTrial
    tracked_spread: ByTrial
    status: Int[Array, ""]


class Dynamics(eqx.Module):
    """Without `beliefs` there is no display, and the spread is 0."""

    law: AbstractLaw
    beliefs: Beliefs | None = None
    tolerance: float = eqx.field(static=True, default=4e-7)
    max_steps: int = eqx.field(static=True, default=4096)

    def solve(self, time: ByTrial, display: Display | None = None) -> Solution:
        """Each trial's state at its own time."""
        if isinstance(self.law, AbstractExplicitLaw):
            state, status = self.law.state(time), jnp.array(Status.SOLVED, jnp.int32)
        else:
            state, status = _differentiable(self, time, display)
        precision, spread = self.law.precision(time, state), self.spread_of(display)
        tracked = self.law.tracked_spread(state, _initial(self.law, spread, time))
        return Solution(precision, spread(precision, time) if tracked is None else tracked, status)

    def spread_of(self, display: Display | None) -> Spread:
        if self.beliefs is None or display is None:
            return lambda precision, time: 0 * precision
        return functools.partial(self.beliefs.spread, display)


def _initial(law: AbstractLaw, spread: Spread, time: ByTrial) -> ByTrial:
    zero = jnp.zeros_like(time)
    return spread(law.precision(zero, zero), zero)


@jax.jit
def _integrate(dynamics: Dynamics, time: ByTrial, display: Display | None) -> tuple[ByTrial, Array]:
    law, spread = dynamics.law, dynamics.spread_of(display)
    initial = _initial(law, spread, time)
    tolerance = max(dynamics.tolerance, 30 * float(jnp.finfo(time.dtype).eps))
    can_be_singular = type(law).singular is not AbstractLaw.singular
    event = diffrax.Event(lambda t, y, args, **_: law.singular(t * time, y, spread))
    solution: Any = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: time * law.velocity(time * t, y, spread, initial)),
        diffrax.Tsit5(),
        t0=0.0,
        t1=1.0,
        dt0=0.02,
        y0=jnp.zeros_like(time),
        # The worst trial sets the step, so that no trial's error hides in an average.
        stepsize_controller=diffrax.PIDController(
            tolerance, tolerance / 10, norm=lambda error: jnp.abs(error).max()
        ),
        adjoint=diffrax.ForwardMode(),
        event=event if can_be_singular else None,
        max_steps=dynamics.max_steps,
        throw=False,
    )
    singular = solution.result == diffrax.RESULTS.event_occurred
    solved = solution.result == diffrax.RESULTS.successful
    status = jnp.select([solved, singular], [Status.SOLVED, Status.SINGULAR], Status.OUT_OF_STEPS)
    return jnp.where(solved, solution.ys[0], jnp.nan), status.astype(jnp.int32)


@eqx.filter_custom_jvp
def _differentiable(dynamics: Dynamics, time: ByTrial, display: Display | None) -> Any:
    return _integrate(dynamics, time, display)


@_differentiable.def_jvp
def _jvp(primals: tuple, tangents: tuple) -> Any:
    """Forward sensitivities, contracted afterwards, so that reverse mode stores no steps.

    Trials are independent, so one direction serves an input of every trial at once.
    """
    leaves, structure = jax.tree.flatten(primals)
    changes = structure.flatten_up_to(tangents)
    moving = [i for i, change in enumerate(changes) if change is not None]
    parameters = len(jax.tree.leaves(primals[0]))
    shapes = [leaves[i].shape if i < parameters else (*leaves[i].shape[:-1], 1) for i in moving]
    sizes = [int(np.prod(shape)) for shape in shapes]

    def nudged(steps: Array) -> Any:
        moved = list(leaves)
        for i, shape, step in zip(moving, shapes, jnp.split(steps, np.cumsum(sizes)), strict=False):
            moved[i] = leaves[i] + step.reshape(shape)
        state, status = _integrate(*jax.tree.unflatten(structure, moved))
        return state, (state, status)

    slopes, found = jax.jacfwd(nudged, has_aux=True)(jnp.zeros(sum(sizes)))
    rows = [changes[i].reshape(size, -1) for i, size in zip(moving, sizes, strict=True)]
    parts = zip(jnp.split(slopes.T, np.cumsum(sizes)), rows, strict=False)
    return found, (sum((slope * row).sum(0) for slope, row in parts), None)
