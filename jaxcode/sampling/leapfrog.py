"""A leapfrog step that is cut into shorter ones only where it fails.

The rule is that of WALNUTS (Bou-Rabee, Carpenter, Kleppe & Liu 2025). Between kicks a point swings
exactly as it would on a standard normal, so only the rest of the potential limits the step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

Vector = Float[Array, " position"]
Scalar = Float[Array, ""]
Potential = Callable[[Vector], Scalar]
"""A negative log density."""
TOLERANCE, DIVERGENCE = 2.0, 1000.0
"""The most that the energy may vary over a step, and over one that is cut as finely as allowed."""
MOST_HALVINGS = 8


class Point(NamedTuple):
    position: Vector
    momentum: Vector
    gradient: Vector
    energy: Scalar


class Step(NamedTuple):
    """A path ends at a step that has `diverged`, or that is not `reversible`."""

    end: Point
    halvings: Int[Array, ""]
    reversible: Bool[Array, ""]
    diverged: Bool[Array, ""]


def step(potential: Potential, start: Point, size: Scalar) -> Step:
    """Halve until the energy holds. The way back must then need as many halvings.

    A step of size 0 only evaluates. One loop tries both ways, so the potential is compiled once.
    """

    def attempt(carry: tuple[Step, Array, Array, Array]) -> tuple[Step, Array, Array, Array]:
        made, halvings, back, _ = carry
        finest = halvings == MOST_HALVINGS
        origin = optax.tree.where(back, made.end, start)
        tolerance = jnp.where(size == 0, jnp.inf, jnp.where(finest, DIVERGENCE, TOLERANCE))
        end, held = _integrate(potential, origin, jnp.where(back, -size, size), halvings, tolerance)
        forth = Step(end, halvings, made.reversible, ~held)
        made = optax.tree.where(back, made._replace(reversible=~held), forth)
        done = jnp.where(back, held | (halvings == 0), jnp.where(held, halvings == 0, finest))
        return made, jnp.where(back | held, halvings - 1, halvings + 1), back | held, done

    no, none = jnp.array(False), jnp.array(0)
    first = (Step(start, none, ~no, no), none, no, no)
    return jax.lax.while_loop(lambda carry: ~carry[3], attempt, first)[0]


def _integrate(
    potential: Potential, start: Point, size: Scalar, halvings: Array, tolerance: Scalar
) -> tuple[Point, Bool[Array, ""]]:
    """Where the short steps end, and whether the energy held. They stop once it does not."""
    count = 1 << halvings
    short = size / count
    cosine, sine = jnp.cos(short), jnp.sin(short)

    def leap(carry: tuple[Point, Array, Array, Array]) -> tuple[Point, Array, Array, Array]:
        point, lowest, highest, done = carry
        momentum = point.momentum - short / 2 * (point.gradient - point.position)
        position = cosine * point.position + sine * momentum
        momentum = cosine * momentum - sine * point.position
        value, gradient = jax.value_and_grad(potential)(position)
        momentum = momentum - short / 2 * (gradient - position)
        energy = value + momentum @ momentum / 2
        point = Point(position, momentum, gradient, energy)
        return point, jnp.minimum(lowest, energy), jnp.maximum(highest, energy), done + 1

    end, lowest, highest, _ = jax.lax.while_loop(
        lambda carry: (carry[2] - carry[1] < tolerance) & (carry[3] < count),
        leap,
        (start, start.energy, start.energy, 0 * count),
    )
    return end, highest - lowest < tolerance
