"""How a stimulus becomes a code, F(x), which rises from 0 to 1 across the space."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcode.errors import InputError, pick
from jaxcode.observers.priors import AbstractPrior, SmoothCurve, named_prior
from jaxcode.observers.spaces import AbstractSpace, Circle, Values
from jaxcode.parameters import Limit, Parameter, positive

MOST_GRID = 4096


class AbstractEncoder(eqx.Module):
    @abc.abstractmethod
    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        """log dF/dx, up to a constant."""


class EfficientEncoder(AbstractEncoder):
    """The slope is the prior to the power 1/(p + 1), both taken on the space's scale."""

    p: Parameter

    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        stretch = jnp.log(space.stretch(x))
        return (prior.log_density(x, space) + stretch) / (self.p.value + 1) - stretch


class LinearEncoder(AbstractEncoder):
    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        return jnp.zeros_like(x)


class LogEncoder(AbstractEncoder):
    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        return -jnp.log(x)


class FreeEncoder(AbstractEncoder):
    curve: SmoothCurve

    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        return self.curve(x, space)


class Code(eqx.Module):
    """F at the edges and midpoints of a grid's cells, and the log of what it was divided by."""

    space: AbstractSpace
    table: Float[Array, " 2*grid+1"]
    log_total: Float[Array, ""]

    def __call__(self, x: Values) -> Values:
        t = self.space.to_unit(x)
        place = (t % 1 if isinstance(self.space, Circle) else t) * (len(self.table) - 1)
        below = jnp.clip(place.astype(jnp.int32), 0, len(self.table) - 2)
        return self.table[below] + (place - below) * jnp.diff(self.table)[below]


class Encoding(eqx.Module):
    """A prior and an encoder over a space, which is cut into `grid` cells."""

    space: AbstractSpace
    prior: AbstractPrior
    encoder: AbstractEncoder
    grid: int = eqx.field(static=True, default=128)

    def log_slope(self, t: Values) -> Values:
        """log dF/dt, before F is scaled to end at 1."""
        x = self.space.from_unit(t)
        return self.encoder.log_slope(x, self.space, self.prior) + jnp.log(self.space.stretch(x))

    def log_prior(self, t: Values) -> Values:
        """The log density of the unit coordinate, up to a constant."""
        x = self.space.from_unit(t)
        return self.prior.log_density(x, self.space) + jnp.log(self.space.stretch(x))

    def code(self) -> Code:
        halves = 2 * self.grid
        gauss = (np.arange(halves) + 0.5 + np.array([[-1], [1]]) / np.sqrt(12)) / halves
        log_slope = self.log_slope(jnp.asarray(gauss))
        log_total = jax.nn.logsumexp(log_slope)
        table = jnp.append(0, jnp.cumsum(jnp.exp(log_slope - log_total).sum(0)))
        return Code(self.space, table, log_total - np.log(gauss.size))


def named_encoding(
    space: AbstractSpace, prior_name: Any, name: Any, smoothness: float, grid: int, fit_p: bool
) -> Encoding:
    if not (16 <= grid <= MOST_GRID and smoothness > 0):
        raise InputError(f"A grid has 16 to {MOST_GRID:,} cells, and smoothness is above 0.")
    # One bias can be repulsion by the encoder, or attraction to the opposite prior with none.
    flat = Limit("the encoder is flat", 12.0, scatter=5.0)
    p = positive("p", 1.0, 0.75, split_by_default=False, limit=flat)
    choices: dict[str, Callable[[], AbstractEncoder]] = {
        "efficient": lambda: EfficientEncoder(p.replace(value=float(fit_p), free=fit_p)),
        "linear": LinearEncoder,
        "free": lambda: FreeEncoder(SmoothCurve("encoder_shape", space, smoothness)),
    }
    if space.low > 0 and not isinstance(space, Circle):
        choices["log"] = LogEncoder
    chosen = named_prior(prior_name, space, smoothness)
    return Encoding(space, chosen, pick("encoder", name, choices), grid)
