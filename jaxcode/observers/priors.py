"""What the observer expects to see. Densities are per unit of the stimulus, up to a factor."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from jaxcode.errors import pick
from jaxcode.numerics.normal import above_zero, fast_log
from jaxcode.numerics.turns import TURN, cosine_and_sine
from jaxcode.observers.spaces import AbstractSpace, Circle, Values
from jaxcode.parameters import Limit, Parameter, positive, real

TERMS = 16
LEAST_DENSITY = 1e-12
FLAT = Limit("the prior is flat", 5.0)
# Attraction to one end can pass for attraction to the other, with the precisions swapped.
SLOPING = Limit("the prior only slopes to one end", 6.0, scatter=3.0)


class AbstractPrior(eqx.Module):
    @abc.abstractmethod
    def log_density(self, x: Values, space: AbstractSpace) -> Values: ...


class UniformPrior(AbstractPrior):
    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        return jnp.zeros_like(x)


class TriangularPrior(AbstractPrior):
    peak: Parameter

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        peak = self.peak.value
        end = jnp.where(x < peak, space.low, space.high)
        return jnp.log(above_zero((x - end) / jnp.where(peak == end, 1, peak - end)))


class NormalPrior(AbstractPrior):
    """On a circle, von Mises with the concentration that gives this sd at its peak."""

    mean: Parameter
    sd: Parameter

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        error = x - self.mean.value
        if isinstance(space, Circle):
            radius = (space.high - space.low) / TURN
            error = 2 * radius * jnp.sin(error / (2 * radius))
        return -((error / self.sd.value) ** 2) / 2


class LogNormalPrior(AbstractPrior):
    median: Parameter
    log_sd: Parameter

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        return -((jnp.log(x / self.median.value) / self.log_sd.value) ** 2) / 2 - jnp.log(x)


class PowerPrior(AbstractPrior):
    exponent: Parameter
    offset: Parameter | None = None

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        return -self.exponent.value * jnp.log(x if self.offset is None else x + self.offset.value)


class CardinalPrior(AbstractPrior):
    """2 - depth·|sin|, with peaks at 0 and at half the period."""

    depth: Parameter

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        sine = cosine_and_sine(x / (space.high - space.low))[1]
        return fast_log(2 - self.depth.value * jnp.abs(sine))


class SmoothCurve(eqx.Module):
    """A sum of waves, whose weights have a prior that charges for the squared slope."""

    weights: Parameter

    def __init__(self, name: str, space: AbstractSpace, smoothness: float):
        order = np.arange(TERMS)
        frequency = 1 + order // 2 if isinstance(space, Circle) else 1 + order
        prior = dist.Normal(0.0, 1 / (smoothness * frequency))
        self.weights = Parameter(name, np.zeros(TERMS), prior, at=order + 1, smoothing=True)

    def __call__(self, x: Values, space: AbstractSpace) -> Values:
        """A log density per unit of the stimulus, flat on the space's scale at zero weights."""
        t, order = space.to_unit(x)[..., None], np.arange(TERMS)
        if isinstance(space, Circle):
            turns = (1 + order // 2) * t - order % 2 / 4
        else:
            turns = (1 + order) * t / 2
        return cosine_and_sine(turns)[0] @ self.weights.value - jnp.log(space.stretch(x))


class FreePrior(AbstractPrior):
    curve: SmoothCurve

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        return self.curve(x, space)


class FunctionPrior(AbstractPrior):
    density: Callable[[Values], Values] = eqx.field(static=True)

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        return jnp.log(above_zero(self.density(x)))


class TablePrior(AbstractPrior):
    """Straight lines between tabulated densities, with a row for each label of a `column`."""

    stimuli: Float[np.ndarray, " point"]
    densities: Float[Array, "row point"]
    row: ArrayLike
    column: str | None = eqx.field(static=True)
    labels: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        stimuli: Sequence[float],
        densities: Mapping[str, Sequence[float]],
        column: str | None = None,
    ):
        rows = np.array(list(densities.values()), float)
        self.stimuli = np.asarray(stimuli, float)
        self.densities = jnp.asarray(rows / rows.max(1, keepdims=True))
        self.row, self.column, self.labels = 0, column, tuple(densities)

    def for_row(self, row: ArrayLike) -> Self:
        return eqx.tree_at(lambda prior: prior.row, self, row)

    def log_density(self, x: Values, space: AbstractSpace) -> Values:
        ends = {"period": space.high - space.low}
        ends = ends if isinstance(space, Circle) else {"left": 0.0, "right": 0.0}
        density = jnp.interp(x, self.stimuli, self.densities[self.row], **ends)
        return jnp.log(density + LEAST_DENSITY)


def named_prior(name: Any, space: AbstractSpace, smoothness: float) -> AbstractPrior:
    if isinstance(name, Mapping):
        return TablePrior(**name)
    if callable(name) and not isinstance(name, AbstractPrior):
        density: Any = name
        return FunctionPrior(density)
    low, high = space.low, space.high
    middle, span = (low + high) / 2, high - low

    def triangle(peak: float, free: bool) -> AbstractPrior:
        return TriangularPrior(Parameter("prior_peak", peak, dist.Uniform(low, high), free=free))

    choices: dict[str, Callable[[], AbstractPrior]] = {
        "uniform": UniformPrior,
        "normal": lambda: NormalPrior(
            real("prior_mean", middle, span / 3, limit=SLOPING),
            positive("prior_sd", span / 3, 0.75, limit=FLAT),
        ),
        "free": lambda: FreePrior(SmoothCurve("prior_shape", space, smoothness)),
    }
    if isinstance(space, Circle):
        depth = Parameter("prior_depth", 1.0, dist.Uniform(-2.0, 2.0))
        return pick("prior", name, choices | {"cardinal": lambda: CardinalPrior(depth)})
    choices |= {
        "triangular": lambda: triangle(middle, True),
        "upward": lambda: triangle(high, False),
        "downward": lambda: triangle(low, False),
    }
    if low >= 0:
        choices["offset-power"] = lambda: PowerPrior(
            real("prior_exponent", 1.0, 0.5, limit=Limit(SLOPING.meaning, 12.0)),
            positive("prior_offset", span / 200, 1.5, limit=Limit("the prior is exponential", 7.0)),
        )
    if low > 0:
        choices["power"] = lambda: PowerPrior(real("prior_exponent", 1.0, 1.5, limit=SLOPING))
        choices["lognormal"] = lambda: LogNormalPrior(
            positive(
                "prior_median", math.sqrt(low * high), math.log(high / low) / 4, limit=SLOPING
            ),
            positive("prior_log_sd", math.log(high / low) / 4, 0.75, limit=FLAT),
        )
    return pick("prior", name, choices)
