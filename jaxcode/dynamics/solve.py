"""A precision law and the beliefs that drive it, solved for each trial, with derivatives."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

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
    tolerance: float = 4e-7
    max_steps: int = eqx.field(static=True, default=4096)

    def solve(self, time: ByTrial, display: Display | None = None) -> Solution:
        """Each trial's state at its own time."""
        state, status = self._states(time, display)
        precision, spread = self.law.precision(time, state), self.spread_of(display)
        tracked = self.law.tracked_spread(state, self.law.initial_spread(spread, time))
        return Solution(precision, spread(precision, time) if tracked is None else tracked, status)

    def growth(self, time: ByTrial) -> tuple[ByTrial, ByTrial, Int[Array, ""]]:
        """With no display: the precision gained by each time, its rate there, and the status."""
        (state, status), zero = self._states(time, None), jnp.zeros_like(time)
        velocity = self.law.velocity(time, state, self.spread_of(None), zero) + zero
        precision, rate = jax.jvp(self.law.precision, (time, state), (1 + zero, velocity))
        return precision - self.law.precision(zero, zero), rate, status

    def _states(self, time: ByTrial, display: Display | None) -> tuple[ByTrial, Int[Array, ""]]:
        if isinstance(self.law, AbstractExplicitLaw):
            return self.law.state(time), jnp.array(Status.SOLVED, jnp.int32)
        return _differentiable(self, time, display)

    def spread_of(self, display: Display | None) -> Spread:
        if self.beliefs is None or display is None:
            return lambda precision, time: 0 * precision
        return functools.partial(_spread, self.beliefs, display)


@eqx.filter_custom_jvp
def _spread(beliefs: Beliefs, display: Display, precision: ByTrial, time: ByTrial) -> ByTrial:
    return beliefs.spread(display, precision, time)


@_spread.def_jvp
def _spread_jvp(primals: tuple, tangents: tuple) -> tuple[ByTrial, ByTrial]:
    """Most parameters act only through the precision, so one pass over the items serves all."""
    beliefs, display, precision, time = primals
    value, slope = jax.jvp(
        lambda k: beliefs.spread(display, k, time), (precision,), (jnp.ones_like(precision),)
    )
    others = (*tangents[:2], None, tangents[3])
    change = jnp.zeros_like(value) if tangents[2] is None else slope * tangents[2]
    rest = eqx.filter_jvp(Beliefs.spread, primals, others)[1] if jax.tree.leaves(others) else None
    return value, change if rest is None else change + rest


Problem = tuple[Dynamics, ByTrial, Display | None]


def _integrate(
    nudged: Callable[[Float[Array, " direction"]], Problem], directions: int
) -> tuple[Float[Array, "1+direction trial"], Int[Array, ""]]:
    """The states, and their derivatives in the nudges, which are solved for alongside."""
    # Most runs never need Diffrax, which is slow to import. Its arrays must not join this trace.
    with jax.ensure_compile_time_eval():
        from jaxcode.dynamics.integration import integrate

    def with_slopes(function: Callable[[Array, Array], Array], steps: Array, rows: Array) -> Array:
        if not directions:
            return function(steps, rows[0])[None]
        along = jax.vmap(lambda *change: jax.jvp(function, (steps, rows[0]), change), 0, (None, 0))
        return jnp.vstack(along(jnp.eye(directions), rows[1:]))

    def initial_spread(steps: Array, _: Array) -> ByTrial:
        dynamics, time, display = nudged(steps)
        return dynamics.law.initial_spread(dynamics.spread_of(display), time)

    dynamics, time, display = nudged(still := jnp.zeros(directions))
    start, law = jnp.zeros((1 + directions, len(time))), dynamics.law
    initial = with_slopes(initial_spread, still, start)

    def velocity(t: Array, rows: Array) -> Array:
        def of_state(steps: Array, state: ByTrial) -> ByTrial:
            dynamics, time, display = nudged(steps)
            first = initial[0] + sum(map(jnp.multiply, steps, initial[1:]))
            return time * dynamics.law.velocity(time * t, state, dynamics.spread_of(display), first)

        return with_slopes(of_state, still, rows)

    def singular(t: Array, rows: Array) -> Array:
        return law.singular(t * time, rows[0], dynamics.spread_of(display))

    event = singular if type(law).singular is not AbstractLaw.singular else None
    return integrate(velocity, event, start, dynamics.tolerance, dynamics.max_steps)


@eqx.filter_custom_jvp
@jax.jit
def _differentiable(*problem: *Problem) -> tuple[ByTrial, Int[Array, ""]]:
    rows, status = _integrate(lambda _: problem, 0)
    return rows[0], status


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

    def nudged(steps: Array) -> Problem:
        moved = list(leaves)
        for i, shape, step in zip(moving, shapes, jnp.split(steps, np.cumsum(sizes)), strict=False):
            moved[i] = leaves[i] + step.reshape(shape)
        return jax.tree.unflatten(structure, moved)

    solved, status = _integrate(nudged, sum(sizes))
    rows = [changes[i].reshape(size, -1) for i, size in zip(moving, sizes, strict=True)]
    parts = zip(jnp.split(solved[1:], np.cumsum(sizes)), rows, strict=False)
    return (solved[0], status), (sum((slope * row).sum(0) for slope, row in parts), None)
