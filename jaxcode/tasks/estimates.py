"""The distribution of an estimate as it is recorded: exactly, in a bin, or at a scale's end."""

import dataclasses
import math
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcode.numerics.mixtures import log_sum_exp, with_lapse
from jaxcode.numerics.normal import fast_log, inverse_sqrt, log_mixed_mass, log_ndtr
from jaxcode.numerics.polynomials import Shares
from jaxcode.observers.cells import midpoints
from jaxcode.observers.exact import Mixture
from jaxcode.observers.spaces import AbstractSpace, Circle, Interval

ByTrial = Float[Array, " trial"]
Binning = Literal["exact", "variance", "quadrature"]
WILD_SHARE, WILD_REACH = 1e-5, 0.05
"""The share of responses that stray outside an interval, and their median distance in its lengths.

The share is fixed, so that a wild response moves no parameter, not even the lapse rate.
"""
ENDLESS = 1e6
"""On the unit coordinate, a finite stand-in for infinity that keeps derivatives finite."""


@dataclasses.dataclass(frozen=True)
class Readout:
    """Responses lie at `origin` plus a multiple of `resolution`, and within the `ends`.

    A bin's probability is `exact`, or comes by `quadrature` (on a circle there is no closed
    form), or where bins are narrow from adding their `variance` to the noise.
    """

    resolution: float = 0.0
    origin: float = 0.0
    ends: tuple[float, float] = (-math.inf, math.inf)
    binning: Binning = "exact"
    wild_share: float = WILD_SHARE

    @property
    def censors(self) -> bool:
        return any(map(math.isfinite, self.ends))


class Estimates(eqx.Module):
    """Densities are per unit of the stimulus. A bin has its probability divided by its width.

    With `shares`, the mixture has an axis of nodes, between which each trial is interpolated.
    """

    space: AbstractSpace
    features: Float[Array, "feature trial"]
    mixture: Mixture
    shares: Shares | None
    lapse: Float[Array, ""] | None
    readout: Readout = eqx.field(static=True)

    def log_prob(self, response: ByTrial) -> ByTrial:
        step, binning = self.readout.resolution, self.readout.binning
        if step and binning == "exact":
            return self._log_mass(*self._edges(response)) - math.log(step)
        if step and binning == "quadrature":
            # More points on a finer grid put this quadrature under the grid's own check.
            count = max(4, self.mixture.centres.shape[-1] // 32)
            nodes, weights = np.polynomial.legendre.leggauss(count)
            densities = jax.lax.map(self._log_density, response + step / 2 * nodes[:, None])
            within = jax.nn.logsumexp(densities + np.log(weights / 2)[:, None], axis=0)
        else:
            within = self._log_density(response, step**2 / 12)
        if not self.readout.censors:
            return within
        low, high = self.readout.ends
        for end, piled in ((low, response <= low), (high, response >= high)):
            if math.isfinite(end):
                tail = self._log_tail(end, end == high) - math.log(step or 1)
                within = jnp.where(piled, tail, within)
        return within

    def _over_nodes(self, features: Array, kernels: Array) -> tuple[Array, Array]:
        """Two matrices whose product is each trial's features times its own kernels."""
        if self.shares is None:
            return features, kernels
        shared_out = (features[:, None] * self.shares.T).reshape(-1, features.shape[1])
        return shared_out, kernels.reshape(-1, kernels.shape[-1])

    def _log_sum(self, *pairs: tuple[Array, Array]) -> ByTrial:
        return log_sum_exp(*zip(*(self._over_nodes(*pair) for pair in pairs), strict=True))

    def _interpolated(self, values: Array) -> Float[Array, "*trial measurement"]:
        return values if self.shares is None else self.shares @ values

    @property
    def _kernels(self) -> tuple[Array, Array]:
        """The mixture's centres and variances on each trial."""
        _, centres, variances = self.mixture
        shape = (self.features.shape[1], self.mixture.centres.shape[-1])
        if self.shares is not None:
            centres = centres[0] + self.shares @ self.space.difference(centres, centres[0])
            variances = jnp.exp(self.shares @ jnp.log(variances))
        return jnp.broadcast_to(centres, shape), jnp.broadcast_to(variances, shape)

    def _log_density(self, response: ByTrial, rounding: float = 0.0) -> ByTrial:
        space, (weighting, centres, variances) = self.space, self.mixture
        if rounding:
            variances = variances + rounding / space.stretch(space.from_unit(centres)) ** 2
        t = space.to_unit(response)
        density = self._log_sum(
            (self.features, weighting), (space.features(t), space.kernel(centres, variances))
        )
        if isinstance(space, Circle):
            return with_lapse(density, 0.0, self.lapse) - jnp.log(space.stretch(response))
        inside, beyond = (response >= space.low) & (response <= space.high), jnp.abs(t - 0.5) - 0.5
        wild = jnp.where(inside, 0, WILD_REACH / 2 / (WILD_REACH + beyond) ** 2)
        return self._with_guesses(density, inside * 1.0, wild) - jnp.log(space.stretch(response))

    def _edges(self, response: ByTrial) -> tuple[ByTrial, ByTrial]:
        """Of each response's bin, on the unit coordinate. The scale's end bins are open."""
        step, (low, high) = self.readout.resolution, self.readout.ends
        if isinstance(self.space, Interval) and self.space.log:
            low = max(low, self._least_positive)
        response = jnp.clip(response, low, high)
        below, above = (self.space.to_unit(response + side * step / 2) for side in (-1, 1))
        return (
            jnp.where(response <= low, -ENDLESS, below),
            jnp.where(response >= high, ENDLESS, above),
        )

    @property
    def _least_positive(self) -> float:
        step = self.readout.resolution
        return self.readout.origin % step or step

    def _log_mass(self, below: ByTrial, above: ByTrial) -> ByTrial:
        _, centres, variances = self.mixture
        centres, sharpness = map(self._interpolated, (centres, inverse_sqrt(variances)))
        z = [(edge[:, None] - centres) * sharpness for edge in (below, above)]
        return self._with_guesses(log_mixed_mass(self._log_weights, *z), *_guessed(below, above))

    def _log_tail(self, end: float, upper: bool) -> ByTrial:
        """The probability of a response at this end of the scale."""
        side, (weighting, centres, variances) = 1 if upper else -1, self.mixture
        edge = self.space.to_unit(jnp.asarray(end - side * self.readout.resolution / 2, float))
        tails = log_ndtr(side * (centres - edge) * inverse_sqrt(variances))
        mass = self._log_sum((self.features, weighting.at[0].add(tails)))
        return self._with_guesses(
            mass, *_guessed(*((edge, ENDLESS) if upper else (-ENDLESS, edge)))
        )

    def _with_guesses(self, attended: ByTrial, uniform: Array, wild: Array) -> ByTrial:
        """Mix in lapses, which are uniform on the space, and wild responses, which lie outside."""
        if self.lapse is None:
            return attended
        lapsed = with_lapse(attended, jnp.maximum(fast_log(uniform), -1e30), self.lapse)
        if not (share := self.readout.wild_share):
            return lapsed
        return with_lapse(lapsed, jnp.maximum(fast_log(wild), -1e30), jnp.asarray(share))

    @property
    def _log_weights(self) -> Float[Array, "trial measurement"]:
        features, kernels = self._over_nodes(self.features, self.mixture.weighting)
        return features.T @ kernels

    @property
    def mean(self) -> ByTrial:
        space, weights, ends = self.space, jax.nn.softmax(self._log_weights), self.readout.ends
        _, centres, variances = self.mixture
        if self.readout.censors:
            noise = jax.scipy.special.ndtri(midpoints(128)) * jnp.sqrt(variances)[..., None]
            means = jnp.clip(space.from_unit(centres[..., None] + noise), *ends).mean(-1)
            mean = jnp.sum(weights * self._interpolated(means), axis=1)
        elif self.shares is None:
            mean = space.mean_stimulus(weights, centres, variances)
        else:
            mean = jax.vmap(space.mean_stimulus)(weights, *self._kernels)
        if self.lapse is None or isinstance(space, Circle):
            return mean
        guess = jnp.clip(space.from_unit(midpoints(1024)), *ends).mean()
        return (1 - self.lapse) * mean + self.lapse * guess

    def sample(self, key: PRNGKeyArray) -> ByTrial:
        """Wild responses are not simulated: they have no mean, and would swamp every summary."""
        first, second = jax.random.split(key)
        pick, slip, guess = jax.random.uniform(first, (3, self.features.shape[1]))
        below = jnp.cumsum(jax.nn.softmax(self._log_weights), axis=1)[:, :-1]
        measurement = jnp.arange(len(pick)), jnp.sum(below < pick[:, None], axis=1)
        t = self.space.draw(second, *(each[measurement] for each in self._kernels))
        x = self.space.from_unit(
            t if self.lapse is None else jnp.where(slip < self.lapse, guess, t)
        )
        if step := self.readout.resolution:
            x = self.readout.origin + jnp.round((x - self.readout.origin) / step) * step
            if isinstance(self.space, Interval) and self.space.log:
                x = jnp.maximum(x, self._least_positive)
        return jnp.clip(x, *self.readout.ends)


def _guessed(below: Array | float, above: Array | float) -> tuple[Array, Array]:
    """The probabilities that a lapse and a wild response lie between two edges."""

    def tail(near: Array | float, far: Array | float) -> Array:
        near, far = (WILD_REACH + jnp.maximum(x, 0) for x in (near, far))
        return WILD_REACH / 2 * (far - near) / (near * far)

    uniform = jnp.clip(above, 0, 1) - jnp.clip(below, 0, 1)
    return uniform, tail(below - 1, above - 1) + tail(-above, -below)
