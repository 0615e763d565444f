"""Quasi-Newton directions, as an Optax transformation."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

WIDEST = 64
"""Of a point for which whole matrices are cheaper than a loop over recent steps."""
Vector = Float[Array, " position"]


class Memory(NamedTuple):
    """The inverse Hessian is a multiple of the first matrix, plus the second.

    The first is what remains of the identity that it began as, so that each step can rescale it,
    as L-BFGS does. Before the first step the point is NaN.
    """

    point: Vector
    gradient: Vector
    matrices: Float[Array, "2 position position"]


def quasi_newton(width: int) -> optax.GradientTransformation:
    scaling = BFGS if width <= WIDEST else optax.scale_by_lbfgs(memory_size=20)
    return optax.chain(scaling, optax.scale(-1.0))


def _begin(point: Vector) -> Memory:
    matrices = np.eye(len(point)) * np.array([1, 0])[:, None, None]
    return Memory(jnp.full_like(point, jnp.nan), jnp.zeros_like(point), jnp.asarray(matrices))


def _update(gradient: Vector, memory: Memory, point: Vector) -> tuple[Vector, Memory]:
    first = jnp.isnan(memory.point[0])
    step, change = jnp.where(first, 0, point - memory.point), gradient - memory.gradient
    bend, length = jnp.sum(change * jnp.stack([step, change]), axis=1)
    weight = jnp.where(bend == 0, 0, 1 / bend)
    pulled = weight * jnp.sum(memory.matrices * change, axis=2)
    along = weight * (jnp.sum(pulled * change, axis=1) + np.array([0, 1]))
    shift = along[:, None] / 2 * step - pulled
    matrices = memory.matrices + shift[..., None] * step + shift[:, None] * step[:, None]
    scale = jnp.where(first, jnp.minimum(1, length**-0.5), jnp.where(length > 0, bend / length, 1))
    direction = jnp.sum((scale * matrices[0] + matrices[1]) * gradient, axis=1)
    return direction, Memory(point, gradient, matrices)


BFGS = optax.GradientTransformation(_begin, _update)  # pyright: ignore[reportArgumentType]
