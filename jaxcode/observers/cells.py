"""A grid's cells. They are even in their own coordinate, `place`, which runs from 0 to 1."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxcode.numerics.normal import fast_log
from jaxcode.observers.spaces import AbstractSpace, Circle, Values

# These make the midpoint rule accurate to fourth order at the ends of an interval.
END_WEIGHTS = np.array([26, 21, 25]) / 24
LOGITS = np.linspace(-12, 12, 96)
"""Of the points at which a code's steepest part is sought. They crowd toward both ends."""


def midpoints(grid: int) -> Float[Array, " cell"]:
    return (jnp.arange(grid) + 0.5) / grid


class Crowding(NamedTuple):
    """Cells are narrowest within 1/`sharpness` of the `centre`, and widen in step beyond it."""

    centre: Float[Array, ""]
    sharpness: Float[Array, ""]

    @classmethod
    def following(cls, log_slope: Callable[[Values], Values]) -> "Crowding":
        """Around the steepest part of a code, so that cells are roughly even in the code."""
        t = scipy.special.expit(LOGITS)
        widths = t * (1 - t) * (LOGITS[1] - LOGITS[0])
        weights = jax.nn.softmax(4 * log_slope(jnp.asarray(t)) + np.log(widths))
        centre = weights @ t
        sd = jnp.sqrt(weights @ ((t - centre) ** 2 + widths**2 / 4))
        # A flat code has an sd of 1/√12.
        return cls(centre, 0.75 * jax.nn.softplus(1 / sd - 12**0.5))

    def _angle(self, t: Values | float) -> Values:
        x = self.sharpness * (t - self.centre)
        side = jnp.where(x < 0, -1, 1)
        return side * fast_log(side * x + jnp.sqrt(1 + x**2))

    def position(self, place: Values) -> Values:
        growth = jnp.exp(self._angle(0.0) * (1 - place) + self._angle(1.0) * place)
        return self.centre + (growth - 1 / growth) / (2 * self.sharpness)

    def place(self, t: Values) -> Values:
        return (self._angle(t) - self._angle(0.0)) / (self._angle(1.0) - self._angle(0.0))


class Cells(eqx.Module):
    """Their positions are on the unit coordinate; or if `linear`, in step with the stimulus."""

    space: AbstractSpace
    size: int = eqx.field(static=True)
    crowding: Crowding | None
    linear: bool = eqx.field(static=True, default=False)

    def position(self, place: Values) -> Values:
        t, space = place if self.crowding is None else self.crowding.position(place), self.space
        return (space.from_unit(t) - space.low) / (space.high - space.low) if self.linear else t

    def to_unit(self, position: Values) -> Values:
        low, high = self.space.low, self.space.high
        return self.space.to_unit(low + position * (high - low)) if self.linear else position

    def place(self, t: Values) -> Values:
        return t if self.crowding is None else self.crowding.place(t)

    def width(self, place: Values) -> Values:
        """Relative to an even cell's."""
        return jax.jvp(self.position, (place,), (jnp.ones_like(place),))[1]

    @property
    def centres(self) -> Float[Array, " cell"]:
        return self.position(midpoints(self.size))

    @property
    def half_edges(self) -> Float[Array, " half+1"]:
        return self.position(jnp.arange(2 * self.size + 1) / (2 * self.size))

    @property
    def gauss_points(self) -> tuple[Float[Array, "2 half"], Float[Array, "2 half"]]:
        """Two in each half of a cell, and their weights."""
        widths = jnp.diff(edges := self.half_edges)
        points = edges[:-1] + widths * (0.5 + np.array([[-1], [1]]) / np.sqrt(12))
        return points, jnp.broadcast_to(widths / 2, points.shape)

    @property
    def weights(self) -> Float[Array, " cell"]:
        """With which a sum over the centres is `size` times an integral."""
        weights = np.ones(self.size)
        if not isinstance(self.space, Circle):
            weights[:3], weights[-3:] = END_WEIGHTS, END_WEIGHTS[::-1]
        return self.width(midpoints(self.size)) * weights

    def shares(self, t: Values) -> Float[Array, "cell ..."]:
        """Of each centre, in the cubic through the four that are nearest to a point."""
        place, cells = (
            self.place(t) * self.size - 0.5,
            np.arange(self.size).reshape(-1, *[1] * t.ndim),
        )
        first = jnp.floor(place) - 1
        if not isinstance(self.space, Circle):
            first = jnp.clip(first, 0, self.size - 4)
        node, offsets = (cells - first) % self.size, [place - first - k for k in range(4)]
        shares = [math.prod(offsets[j] / (k - j) for j in range(4) if j != k) for k in range(4)]
        return jnp.select([node == k for k in range(4)], shares)
