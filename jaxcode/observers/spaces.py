"""Stimulus spaces. All work is done on a unit coordinate that runs from 0 to 1 across one.

A kernel's logarithm is the sum of `features(point) · kernel(centre, variance)` over their first
axis, so that all pairs of points and centres cost one matrix product.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcode.data.space import Space
from jaxcode.errors import InputError
from jaxcode.numerics.normal import fast_log
from jaxcode.numerics.sphere import log_i0e
from jaxcode.numerics.turns import TURN, cosine_and_sine

Values = Float[Array, "..."]


class AbstractSpace(eqx.Module):
    """`length` is on the space's own scale."""

    low: eqx.AbstractVar[float]
    high: eqx.AbstractVar[float]
    length: eqx.AbstractVar[float]
    centre_features: ClassVar[int]
    """How many features `centre` reads."""

    def to_unit(self, x: Values) -> Values:
        return (x - self.low) / (self.high - self.low)

    def from_unit(self, t: Values) -> Values:
        return self.low + t * (self.high - self.low)

    def stretch(self, x: Values) -> Values:
        """dx/dt at a stimulus."""
        return jnp.full_like(x, self.high - self.low)

    @abc.abstractmethod
    def difference(self, a: Values, b: Values) -> Values:
        """a - b, the short way."""

    @abc.abstractmethod
    def separation(self, a: Values, b: Values) -> Values:
        """Near a - b for close points, positive where a is the larger, and smooth."""

    @abc.abstractmethod
    def squared_error(self, a: Values, b: Values) -> Values: ...

    @abc.abstractmethod
    def variance(self, precision: Values) -> Values:
        """The width of a measurement's kernel."""

    @abc.abstractmethod
    def information(self, precision: Values) -> Values:
        """A measurement's Fisher information about its code."""

    @abc.abstractmethod
    def measurements(self, variance: Values, count: int) -> Float[Array, " count"]:
        """An even grid over the measurements that any code can give."""

    @abc.abstractmethod
    def features(self, point: Values) -> Float[Array, "feature ..."]: ...

    @abc.abstractmethod
    def kernel(
        self, centre: Values, variance: Values, blur: ArrayLike = 0.0
    ) -> Float[Array, "feature ..."]:
        """A log density; with `blur`, the one that a normal blur of that variance turns into it."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, centre: Values, variance: Values) -> Values: ...

    @abc.abstractmethod
    def moments(self, weights: Values, points: Values) -> tuple[Values, Values]:
        """The mean and the variance of points, weighted along the last axis."""

    @abc.abstractmethod
    def centre(self, sums: Sequence[Values] | Float[Array, "feature ..."]) -> Values:
        """The mean of points, from weighted sums of their first features."""

    @abc.abstractmethod
    def mean_stimulus(self, weights: Values, centres: Values, variances: Values) -> Values:
        """The mean of a mixture of kernels, in the stimulus's own unit."""

    @abc.abstractmethod
    def neighbours(self, values: Values) -> tuple[Values, Values]:
        """On an even grid, how far each value lies above the one before and below the next."""


class Interval(AbstractSpace):
    """Its ends are not static, since by default they follow the data, and programs should not."""

    low: float
    high: float
    length: float
    log: bool = eqx.field(static=True)
    centre_features: ClassVar[int] = 2

    def __init__(self, low: float, high: float, log: bool = False):
        self.low, self.high, self.log = float(low), float(high), log
        self.length = math.log(high / low) if log else float(high - low)

    def to_unit(self, x: Values) -> Values:
        return (jnp.log(x / self.low) if self.log else x - self.low) / self.length

    def from_unit(self, t: Values) -> Values:
        return self.low * jnp.exp(t * self.length) if self.log else self.low + t * self.length

    def stretch(self, x: Values) -> Values:
        return self.length * (x if self.log else jnp.ones_like(x))

    def difference(self, a: Values, b: Values) -> Values:
        return a - b

    def separation(self, a: Values, b: Values) -> Values:
        return a - b

    def squared_error(self, a: Values, b: Values) -> Values:
        return (a - b) ** 2

    def variance(self, precision: Values) -> Values:
        return 1 / precision

    def information(self, precision: Values) -> Values:
        return precision

    def measurements(self, variance: Values, count: int) -> Float[Array, " count"]:
        margin = 7 * jnp.sqrt(variance + count**-2.0)
        return 0.5 + (0.5 + margin) * jnp.linspace(-1, 1, count)

    def features(self, point: Values) -> Float[Array, "feature ..."]:
        return jnp.stack([jnp.ones_like(point), point - 0.5, (point - 0.5) ** 2])

    def kernel(
        self, centre: Values, variance: Values, blur: ArrayLike = 0.0
    ) -> Float[Array, "feature ..."]:
        centre, variance = jnp.broadcast_arrays(centre - 0.5, variance - blur)
        constant = -(centre**2 / variance + fast_log(TURN * variance)) / 2
        return jnp.stack([constant, centre / variance, -0.5 / variance])

    def draw(self, key: PRNGKeyArray, centre: Values, variance: Values) -> Values:
        return centre + jnp.sqrt(variance) * jax.random.normal(key, centre.shape)

    def moments(self, weights: Values, points: Values) -> tuple[Values, Values]:
        mean = weights @ points
        return mean, jnp.sum(weights * (points - mean[..., None]) ** 2, axis=-1)

    def centre(self, sums: Sequence[Values] | Float[Array, "feature ..."]) -> Values:
        return 0.5 + sums[1] / sums[0]

    def mean_stimulus(self, weights: Values, centres: Values, variances: Values) -> Values:
        return weights @ self.from_unit(centres + self.log * self.length * variances / 2)

    def neighbours(self, values: Values) -> tuple[Values, Values]:
        steps = jnp.diff(values)
        return jnp.append(steps[0], steps), jnp.append(steps, steps[-1])


class Circle(AbstractSpace):
    low: float = eqx.field(static=True)
    high: float = eqx.field(static=True)
    length: float = eqx.field(static=True)
    centre_features: ClassVar[int] = 3

    def __init__(self, low: float, high: float):
        self.low, self.high, self.length = low, high, high - low

    def difference(self, a: Values, b: Values) -> Values:
        return a - b - jnp.round(a - b)

    def separation(self, a: Values, b: Values) -> Values:
        return cosine_and_sine(a - b)[1] / TURN

    def squared_error(self, a: Values, b: Values) -> Values:
        (cosine_a, sine_a), (cosine_b, sine_b) = cosine_and_sine(a / 2), cosine_and_sine(b / 2)
        return (sine_a * cosine_b - cosine_a * sine_b) ** 2

    def variance(self, precision: Values) -> Values:
        return 1 / (TURN**2 * precision)

    def information(self, precision: Values) -> Values:
        special = jax.scipy.special
        return TURN**2 * precision * special.i1e(precision) / special.i0e(precision)

    def measurements(self, variance: Values, count: int) -> Float[Array, " count"]:
        # A quarter step keeps nodes off the axes of a symmetric prior, where estimates tie.
        return (jnp.arange(count) + 0.25) / count

    def features(self, point: Values) -> Float[Array, "feature ..."]:
        return jnp.stack([jnp.ones_like(point), *_harmonics(point)])

    def kernel(
        self, centre: Values, variance: Values, blur: ArrayLike = 0.0
    ) -> Float[Array, "feature ..."]:
        # With d = 1 - cos(error), undoing a blur turns -κd into -κ'd + εd².
        kappa, angular = 1 / (TURN**2 * variance), TURN**2 * blur
        sharper, bend = kappa * (1 + angular / 2) / (1 - angular * kappa), angular * kappa**2 / 2
        constant = 1.5 * bend - sharper - log_i0e(sharper)
        first, second = sharper - 2 * bend, bend / 2
        scaled = zip((first, first, second, second), _harmonics(centre), strict=True)
        return jnp.stack([constant + 0 * centre, *(a * wave for a, wave in scaled)])

    def draw(self, key: PRNGKeyArray, centre: Values, variance: Values) -> Values:
        angle = dist.VonMises(0 * centre, 1 / (TURN**2 * variance)).sample(key)
        return (centre + angle / TURN) % 1

    def moments(self, weights: Values, points: Values) -> tuple[Values, Values]:
        sums = jnp.stack([weights @ wave for wave in self.features(points)[:3]])
        return self.centre(sums), -jnp.log(sums[1] ** 2 + sums[2] ** 2) / TURN**2

    def centre(self, sums: Sequence[Values] | Float[Array, "feature ..."]) -> Values:
        return jnp.arctan2(sums[2], sums[1]) / TURN % 1

    def mean_stimulus(self, weights: Values, centres: Values, variances: Values) -> Values:
        resultant = self.information(1 / (TURN**2 * variances)) * variances
        return self.from_unit(self.moments(weights * resultant, centres)[0])

    def neighbours(self, values: Values) -> tuple[Values, Values]:
        steps = self.difference(values, jnp.roll(values, 1))
        return steps, jnp.roll(steps, -1)


def _harmonics(t: Values) -> list[Values]:
    cosine, sine = cosine_and_sine(t)
    return [cosine, sine, cosine**2 - sine**2, 2 * sine * cosine]


def space_of(space: Sequence[Any]) -> AbstractSpace:
    low, high, scale = Space(*space)
    if not low < high or (scale == "log" and low <= 0):
        raise InputError(f"A {scale} space cannot run from {low:g} to {high:g}.")
    return Circle(low, high) if scale == "circular" else Interval(low, high, scale == "log")
