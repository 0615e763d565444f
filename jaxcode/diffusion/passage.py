"""When evidence with no drift first reaches a bound. One factor then gives it any drift."""

import abc
import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxcode.diffusion.clocks import Readings, Times
from jaxcode.numerics.normal import fast_log, inverse_sqrt

SIDES = np.array([1.0, -1.0]).reshape(2, 1, 1)
"""The first answer's and the second's, before axes of nodes and of trials."""
TRIED = np.linspace(-20, 10, 121)
"""The logs of the times, in seconds, among which a stage of the passage is sought."""
OVER = 12.0
"""The progress by which all but about a millionth of the trials have stopped."""
Scalar = Float[Array, ""]


class Stops(NamedTuple):
    """Ways to stop: at a `reading` of the clock, having gone a signed `distance`."""

    log_density: Times
    reading: Times
    distance: Times

    def under(self, drift: Times, sd: Scalar | None) -> Times:
        """The log densities with a drift, which may vary normally between trials."""
        exponent = drift * (self.distance - drift * self.reading / 2)
        if sd is None:
            return self.log_density + exponent
        widening = 1 + sd**2 * self.reading
        shared = (sd * self.distance) ** 2 / widening - fast_log(widening)
        return self.log_density + shared / 2 + exponent / widening


@dataclasses.dataclass(frozen=True)
class Passage(abc.ABC):
    """Evidence starts at `start` times the bound. `grid` sets the nodes of every sum."""

    clock: Readings
    bound: Scalar
    collapse: Scalar | float
    start: Scalar | float
    second: float
    grid: int

    @abc.abstractmethod
    def at(self, time: Times, side: ArrayLike) -> Stops:
        """Densities per unit of time."""

    @abc.abstractmethod
    def after(self, time: Times) -> Stops:
        """Probabilities, by side and node, that sum to that of no stop by this time."""

    def time_of(self, progress: ArrayLike) -> Scalar:
        """Roughly, and smoothly in the parameters. Progress is the clock in squared bounds."""
        times = self.second * np.exp(TRIED)
        reading = self.clock(jnp.asarray(times))[0]
        narrowing = jnp.exp(jnp.minimum(2 * self.collapse * times, 40)) / self.bound**2
        diffused = jnp.cumsum(jnp.diff(reading, prepend=0) * narrowing)
        # A bound also closes on evidence that has come to rest.
        made = diffused + 0.4 * jnp.log1p(reading * narrowing)
        earlier = jax.nn.sigmoid(3 * (jnp.log(progress) - fast_log(made)))
        return times[0] * jnp.exp((TRIED[1] - TRIED[0]) * earlier.sum())

    @property
    def nearness(self) -> ArrayLike:
        """The progress that it takes to reach the nearer bound, beside that from the middle."""
        return (1 - self.start**2) ** 2 / (1 + 3 * self.start**2)

    @property
    def tail_nodes(self) -> tuple[Float[np.ndarray, "node 1"], Float[np.ndarray, "node 1"]]:
        """And their weights, on [0, 1]. They crowd toward 0, near which a strong drift ends."""
        nodes, weights = np.polynomial.legendre.leggauss(3 * self.grid // 8)
        return (nodes[:, None] + 1) ** 2 / 4, (weights * (nodes + 1))[:, None] / 2


class ConstantBound(Passage):
    def at(self, time: Times, side: ArrayLike) -> Stops:
        reading, log_rate = self.clock(time)
        return self._on_clock(reading, side, log_rate)

    def after(self, time: Times) -> Stops:
        # The sum runs over readings, since a clock that stops would never make them all.
        (nodes, weights), span = self.tail_nodes, OVER * self.bound**2
        return self._on_clock(self.clock(time)[0] + span * nodes, SIDES, jnp.log(span * weights))

    def _on_clock(self, reading: Times, side: ArrayLike, log_factor: Times) -> Stops:
        """By the two series of Navarro and Fuss (2009), each to a double's precision."""
        area, share = 4 * self.bound**2, (1 - side * self.start) / 2
        early = reading < area / 4
        speed = area / jnp.where(early, reading, area / 4)
        decay = math.pi**2 / 2 * reading / area
        # Every term is a product of these two exponentials, of which the late series needs one.
        near = jnp.exp(jnp.where(early, -2 * (1 - share) * speed, -decay))
        far = jnp.exp(-2 * (1 + share) * speed)
        images = share + (share - 2) * near + (share + 2) * far
        images += near * far * ((share - 4) * near**2 + (share + 4) * far**2)
        images *= speed**2 * inverse_sqrt(2 * math.pi * speed)
        sines = [jnp.sin(k * math.pi * (1 - self.start) / 2) for k in range(1, 6)]
        odd = sines[0] + 3 * sines[2] * near**8 + 5 * sines[4] * near**24
        waves = math.pi * (odd + side * (2 * sines[1] * near**3 + 4 * sines[3] * near**15))
        log_density = fast_log(jnp.where(early, images, waves) / area)
        log_density -= jnp.where(early, share**2 * speed / 2, decay)
        return Stops(log_density + log_factor, reading, self.bound * (side - self.start))
