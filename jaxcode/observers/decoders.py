"""From a posterior over a grid's cells to the estimate that minimises an expected loss."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxcode.errors import pick
from jaxcode.numerics.normal import above_zero, fast_log
from jaxcode.observers.spaces import AbstractSpace, Circle
from jaxcode.parameters import Parameter, above

LogPosterior = Float[Array, "measurement cell"]
Estimates = Float[Array, " measurement"]
# These make the midpoint rule accurate to fourth order at the ends of an interval.
END_WEIGHTS = np.array([26, 21, 25]) / 24


def midpoints(grid: int) -> Float[Array, " cell"]:
    return (jnp.arange(grid) + 0.5) / grid


def cell_weights(grid: int, space: AbstractSpace) -> Float[np.ndarray, " cell"]:
    weights = np.ones(grid)
    if not isinstance(space, Circle):
        weights[:3], weights[-3:] = END_WEIGHTS, END_WEIGHTS[::-1]
    return weights


class AbstractDecoder(eqx.Module):
    @property
    def tie_width(self) -> float:
        """How close two estimates must be to count as the same, in a grid's cells."""
        return 1e-7

    @abc.abstractmethod
    def estimate(self, log_posterior: LogPosterior, space: AbstractSpace) -> Estimates:
        """On the unit coordinate."""

    @property
    @abc.abstractmethod
    def repulsion(self) -> ArrayLike:
        """c in the small-noise bias, π′/(πI) + c·(1/I)′."""


class MeanDecoder(AbstractDecoder):
    @property
    def repulsion(self) -> ArrayLike:
        return 1.0

    def estimate(self, log_posterior: LogPosterior, space: AbstractSpace) -> Estimates:
        grid, top = log_posterior.shape[1], jax.lax.stop_gradient(log_posterior).max(1)
        features = space.features(midpoints(grid))[:3] * cell_weights(grid, space)
        return space.centre(features @ jnp.exp(log_posterior - top[:, None]).T)


class ModeDecoder(AbstractDecoder):
    @property
    def repulsion(self) -> ArrayLike:
        return 0.25

    @property
    def tie_width(self) -> float:
        """Modes pile up at an end, and a sharp tie would make the likelihood jump as each joins."""
        return 0.3

    def estimate(self, log_posterior: LogPosterior, space: AbstractSpace) -> Estimates:
        """The top of a parabola through the best cell and its neighbours."""
        grid, best = log_posterior.shape[1], jnp.argmax(log_posterior, axis=1)
        middle = best if isinstance(space, Circle) else jnp.clip(best, 1, grid - 2)
        around = (middle[:, None] + jnp.arange(-1, 2)) % grid
        before, top, after = jnp.take_along_axis(log_posterior, around, axis=1).T
        shift = (after - before) / (2 * jnp.maximum(2 * top - before - after, 1e-15))
        return (middle + 0.5 + jnp.where(jnp.abs(shift) < 1.5, shift, 1.5 * jnp.sign(shift))) / grid


class LossDecoder(AbstractDecoder):
    """Minimises the expected |error|^q, for q ≥ 1. At q = 1 that is the median."""

    q: Parameter

    @property
    def repulsion(self) -> ArrayLike:
        return (self.q.value + 2) / 4

    def estimate(self, log_posterior: LogPosterior, space: AbstractSpace) -> Estimates:
        grid = log_posterior.shape[1]
        mass = jax.nn.softmax(log_posterior) * cell_weights(grid, space)
        centres, edges = midpoints(grid), jnp.arange(grid + 1) / grid

        def loss(a: Array, b: Array) -> Array:
            return jnp.exp(self.q.value / 2 * fast_log(space.squared_error(a, b) + 1e-6 / grid**2))

        def slope(estimates: Estimates) -> Estimates:
            # Within a cell the density is flat, so the loss at its two edges gives the slope.
            return -jnp.sum(mass * jnp.diff(loss(edges, estimates[:, None])), axis=1)

        def newton(slope: Callable[[Estimates], Estimates], start: Estimates) -> Estimates:
            def step(_: int, estimates: Estimates) -> Estimates:
                value, bend = jax.jvp(slope, (estimates,), (jnp.ones_like(estimates),))
                move = -value / above_zero(bend)
                return estimates + jnp.clip(move, -0.5 / grid, 0.5 / grid)

            return jax.lax.fori_loop(0, 4, step, start)

        start = centres[jnp.argmin(mass @ loss(centres[:, None], centres), axis=1)]
        return jax.lax.custom_root(slope, start, newton, lambda f, y: y / f(jnp.ones_like(y)))


def named_decoder(name: Any) -> AbstractDecoder:
    q = above("q", 1.0, 2.0, 2.0, split_by_default=False)
    choices: dict[str, Callable[[], AbstractDecoder]] = {
        "mean": MeanDecoder,
        "median": lambda: LossDecoder(q.replace(value=1.0, free=False)),
        "mode": ModeDecoder,
        "loss": lambda: LossDecoder(q),
    }
    return pick("decoder", name, choices)
