"""First passage through a collapsing bound, from a Volterra equation (Buonocore et al. 1990).

The density at a bound is the flux through it of evidence that never stopped, less the flux of
evidence that stopped earlier. On a grid of times that is a triangular system.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float

from jaxcode.diffusion.clocks import Times
from jaxcode.diffusion.passage import OVER, SIDES, Passage, Scalar, Stops
from jaxcode.numerics.normal import above_zero, fast_log, inverse_sqrt
from jaxcode.numerics.polynomials import between_nodes

CORRECTED = 4
BEGUN, BEGUN_AT = 0.07, 0.18
"""The progress at which the first trials stop, and the share of the grid that lies before it."""
Square = Float[Array, "time earlier"]


@functools.cache
def _weights(grid: int) -> Float[np.ndarray, "time earlier"]:
    """The trapezoid rule, corrected for an integrand that ends as a square root (Navot 1961)."""
    powers, lags = 0.5 + np.arange(CORRECTED), 1 + np.arange(CORRECTED)
    excess = np.linalg.solve(lags ** powers[:, None], -scipy.special.zeta(-powers))
    return np.tri(grid, k=-1) + sum(x * np.eye(grid, k=-k) for k, x in enumerate(excess, 1))


class CollapsingBound(Passage):
    """A table holds each density's ratio to an envelope, which has the steep rise exactly."""

    def _height(self, time: Times) -> Times:
        return self.bound * jnp.exp(-self.collapse * time)

    @functools.cached_property
    def _spacing(self) -> tuple[Scalar, Scalar]:
        """The grid's times are the last one times a power of their place."""
        last = self.time_of(OVER)
        return last, jnp.log(self.time_of(BEGUN * self.nearness) / last) / math.log(BEGUN_AT)

    def _envelope(self, time: Times, side: ArrayLike) -> Stops:
        (reading, log_rate), height = self.clock(time), self._height(time)
        distance, whole = height * side - self.start * self.bound, 1 - side * self.start
        speed = jnp.exp(log_rate) * self.bound * whole / reading + self.collapse * height
        scale = above_zero(speed * inverse_sqrt(2 * math.pi * reading))
        return Stops(fast_log(scale) - distance**2 / (2 * reading), reading, distance)

    @functools.cached_property
    def _log_ratios(self) -> Float[Array, "side time"]:
        (last, power), places = self._spacing, np.arange(1, self.grid + 1) / self.grid
        time = last * jnp.exp(power * np.log(places))
        step = power * time / (places * self.grid)
        (reading, log_rate), height = self.clock(time), self._height(time)

        def flux(origin: Array, since: Array) -> tuple[Square, Square]:
            """Through the upper bound, of evidence from an earlier place, and its exponent."""
            gap, inverse = height[:, None] - origin, 1 / since
            speed = jnp.exp(log_rate)[:, None] * gap * inverse + self.collapse * height[:, None]
            return speed * jnp.sqrt(inverse / (2 * math.pi)), -(gap**2) * inverse / 2

        before = np.tri(self.grid, k=-1)
        since = jnp.where(before, reading[:, None] - reading, 1) + 1e-12 * reading[:, None]
        same, opposite = (
            weights * step * scale * jnp.exp(exponent)
            for weights, (scale, exponent) in (
                (_weights(self.grid), flux(height, since)),
                (before, flux(-height, since)),
            )
        )
        # Evidence that starts in the middle meets both bounds alike.
        sides = np.array([1.0] if isinstance(self.start, float) else [1.0, -1.0])
        if len(sides) == 1:
            system = same + opposite
        else:
            system = jnp.kron(same, np.eye(2)) + jnp.kron(opposite, 1 - np.eye(2))
        scale, exponent = flux(self.bound * self.start * sides, reading[:, None])
        free, envelope = scale * jnp.exp(exponent), self._envelope(time[:, None], sides).log_density
        solved = solve_triangular(system, free.ravel(), lower=True, unit_diagonal=True)
        stopped = (free - solved.reshape(free.shape)) / above_zero(jnp.exp(envelope))
        ratios = scale * jnp.exp(exponent - envelope) - stopped
        # Far in the tail the solver's error may have either sign.
        log_ratios = fast_log(ratios.T**2 + 1e-18) / 2
        return jnp.broadcast_to(jnp.pad(log_ratios, ((0, 0), (1, 0))), (2, self.grid + 1))

    @functools.cached_property
    def _hazard(self) -> Scalar:
        """At the grid's end. Beyond it, densities fall at this rate."""
        last = self._spacing[0]
        rate = jnp.exp(self.clock(last)[1] + jnp.minimum(2 * self.collapse * last, 40))
        return math.pi**2 / 8 * rate / self.bound**2 + self.collapse

    def at(self, time: Times, side: ArrayLike) -> Stops:
        (last, power), stops = self._spacing, self._envelope(time, side)
        place = self.grid * jnp.exp(fast_log(jnp.minimum(time / last, 1)) / power)
        log_ratio = between_nodes(self._log_ratios, place, jnp.asarray(side) < 0)
        beyond = self._hazard * jax.nn.relu(time - last)
        return stops._replace(log_density=stops.log_density + log_ratio - beyond)

    def after(self, time: Times) -> Stops:
        span = jnp.hypot(jax.nn.relu(self._spacing[0] - time), OVER / self._hazard)
        nodes, weights = self.tail_nodes
        stops = self.at(time + span * nodes, SIDES)
        return stops._replace(log_density=stops.log_density + jnp.log(span * weights))
