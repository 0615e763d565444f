"""From a posterior over a grid's cells to the estimate that minimises an expected loss."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcode.errors import pick
from jaxcode.numerics.normal import above_zero, fast_log
from jaxcode.observers.cells import Cells, midpoints
from jaxcode.observers.spaces import Circle
from jaxcode.parameters import Parameter, above

LogPosterior = Float[Array, "measurement cell"]
"""A density, at the cells' centres."""
Estimates = Float[Array, " measurement"]


class AbstractDecoder(eqx.Module):
    @property
    def tie_width(self) -> float:
        """How close two estimates must be to count as the same, in a grid's cells."""
        return 1e-7

    @abc.abstractmethod
    def estimate(self, log_posterior: LogPosterior, cells: Cells) -> Estimates:
        """As a position among the cells."""

    def under(self, prior: Float[Array, " cell"], log_likelihood: Array, cells: Cells) -> Estimates:
        """The same, for one of many priors that share a likelihood."""
        return self.estimate(log_likelihood + fast_log(prior), cells)

    @property
    @abc.abstractmethod
    def repulsion(self) -> ArrayLike:
        """c in the small-noise bias, π′/(πI) + c·(1/I)′."""


class MeanDecoder(AbstractDecoder):
    @property
    def repulsion(self) -> ArrayLike:
        return 1.0

    def estimate(self, log_posterior: LogPosterior, cells: Cells) -> Estimates:
        top = jax.lax.stop_gradient(log_posterior).max(1)
        features = (
            cells.space.features(cells.centres)[: cells.space.centre_features] * cells.weights
        )
        return cells.space.centre(features @ jnp.exp(log_posterior - top[:, None]).T)

    def under(self, prior: Float[Array, " cell"], log_likelihood: Array, cells: Cells) -> Estimates:
        """Over many trials, each sum is one matrix product."""
        top = jax.lax.stop_gradient(log_likelihood).max(1)
        features = (
            cells.space.features(cells.centres)[: cells.space.centre_features] * cells.weights
        )
        likelihood = jnp.exp(log_likelihood - top[:, None])
        return cells.space.centre([prior @ (each * likelihood).T for each in features])


class ModeDecoder(AbstractDecoder):
    @property
    def repulsion(self) -> ArrayLike:
        return 0.25

    @property
    def tie_width(self) -> float:
        """Modes pile up at an end, and a sharp tie would make the likelihood jump as each joins."""
        return 0.3

    def estimate(self, log_posterior: LogPosterior, cells: Cells) -> Estimates:
        """The top of a parabola through the best cell and its neighbours."""
        grid, best = cells.size, jnp.argmax(log_posterior, axis=1)
        middle = best if isinstance(cells.space, Circle) else jnp.clip(best, 1, grid - 2)
        around = (middle[:, None] + jnp.arange(-1, 2)) % grid
        before, top, after = jnp.take_along_axis(log_posterior, around, axis=1).T
        shift = (after - before) / (2 * jnp.maximum(2 * top - before - after, 1e-15))
        shift = jnp.where(jnp.abs(shift) < 1.5, shift, 1.5 * jnp.sign(shift))
        return cells.position((middle + 0.5 + shift) / grid)


class LossDecoder(AbstractDecoder):
    """Minimises the expected |error|^q, for q ≥ 1. At q = 1 that is the median."""

    q: Parameter

    @property
    def repulsion(self) -> ArrayLike:
        return (self.q.value + 2) / 4

    def estimate(self, log_posterior: LogPosterior, cells: Cells) -> Estimates:
        grid, widths = cells.size, cells.width(midpoints(cells.size))
        mass = jax.nn.softmax(log_posterior) * cells.weights
        edges, rounding = cells.position(jnp.arange(grid + 1) / grid), (widths.min() / grid) ** 2

        def loss(a: Array, b: Array) -> Array:
            error = cells.space.squared_error(a, b) + 1e-6 * rounding
            return jnp.exp(self.q.value / 2 * fast_log(error))

        def slope(places: Estimates) -> Estimates:
            # Within a cell the density is flat, so the loss at its two edges gives the slope.
            rises = jnp.diff(loss(edges, cells.position(places)[:, None]))
            return -jnp.sum(mass / widths * rises, axis=1)

        def newton(slope: Callable[[Estimates], Estimates], start: Estimates) -> Estimates:
            def step(_: int, places: Estimates) -> Estimates:
                value, bend = jax.jvp(slope, (places,), (jnp.ones_like(places),))
                move = -value / above_zero(bend)
                return places + jnp.clip(move, -0.5 / grid, 0.5 / grid)

            return jax.lax.fori_loop(0, 4, step, start)

        best = jnp.argmin(mass @ loss(cells.centres[:, None], cells.centres), axis=1)
        # In single precision a high power of small errors underflows, and its bend with it.
        places = jax.lax.custom_root(
            slope, midpoints(grid)[best], newton, lambda f, y: y / above_zero(f(jnp.ones_like(y)))
        )
        return cells.position(places)


def named_decoder(name: Any) -> AbstractDecoder:
    q = above("q", 1.0, 2.0, 2.0, split_by_default=False)
    choices: dict[str, Callable[[], AbstractDecoder]] = {
        "mean": MeanDecoder,
        "median": lambda: LossDecoder(q.replace(value=1.0, free=False)),
        "mode": ModeDecoder,
        "loss": lambda: LossDecoder(q),
    }
    return pick("decoder", name, choices)
