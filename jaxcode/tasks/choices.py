"""Distributions of choices. Between two options, 1 is the first and 0 the second."""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcode.numerics.mixtures import with_lapse
from jaxcode.numerics.normal import inverse_log_ndtr, log_ndtr

ByTrial = Float[Array, " trial"]


class AbstractBinary(eqx.Module):
    lapse: Float[Array, ""] | None = eqx.field(kw_only=True, default=None)

    @abc.abstractmethod
    def attended(self, first: Array | float) -> ByTrial:
        """The log probability of a choice on a trial with no lapse."""

    def log_prob(self, first: Array | float) -> ByTrial:
        return with_lapse(self.attended(first), math.log(0.5), self.lapse)

    @property
    def mean(self) -> ByTrial:
        return jnp.exp(self.log_prob(1.0))

    def sample(self, key: PRNGKeyArray) -> ByTrial:
        return jax.random.bernoulli(key, self.mean).astype(float)


class Probit(AbstractBinary):
    z: ByTrial

    def attended(self, first: Array | float) -> ByTrial:
        return log_ndtr((2 * first - 1) * self.z)


class Binary(AbstractBinary):
    log_probs: Float[Array, "2 trial"]

    @property
    def z(self) -> ByTrial:
        """Φ⁻¹ of the first option's probability, from the smaller tail, which keeps its digits."""
        second, first = self.log_probs
        z = inverse_log_ndtr(jnp.where(first < second, first, second))
        return jnp.where(first < second, z, -z)

    def attended(self, first: Array | float) -> ByTrial:
        return jnp.where(first == 1, self.log_probs[1], self.log_probs[0])


class Categorical(eqx.Module):
    """A response is an answer's index. The mean is the probability of a `best` answer."""

    log_probs: Float[Array, "answer trial"]
    possible: Bool[Array, "answer trial"]
    best: Bool[Array, "answer trial"]
    lapse: Float[Array, ""] | None = None

    def _mixed(self, log_probs: Array) -> Array:
        return with_lapse(log_probs, -jnp.log(self.possible.sum(0, dtype=float)), self.lapse)

    def log_prob(self, answer: ByTrial) -> ByTrial:
        chosen = answer == jnp.arange(len(self.log_probs))[:, None]
        return self._mixed(jnp.where(chosen, self.log_probs, 0).sum(0))

    @property
    def mean(self) -> ByTrial:
        return jnp.where(self.best, jnp.exp(self._mixed(self.log_probs)), 0).sum(0)

    def sample(self, key: PRNGKeyArray) -> ByTrial:
        log_probs = jnp.where(self.possible, self._mixed(self.log_probs), -jnp.inf)
        return jax.random.categorical(key, log_probs, axis=0).astype(float)
