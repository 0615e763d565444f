"""The distribution of a choice between two options: 1 for the first and 0 for the second."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcode.numerics.mixtures import with_lapse
from jaxcode.numerics.normal import log_ndtr


class Probit(eqx.Module):
    z: Float[Array, " trial"]
    lapse: Float[Array, ""] | None = None

    def log_prob(self, first: Float[Array, " trial"]) -> Float[Array, " trial"]:
        return with_lapse(log_ndtr((2 * first - 1) * self.z), math.log(0.5), self.lapse)

    @property
    def mean(self) -> Float[Array, " trial"]:
        return jnp.exp(self.log_prob(jnp.ones_like(self.z)))

    def sample(self, key: PRNGKeyArray) -> Float[Array, " trial"]:
        return jax.random.bernoulli(key, self.mean).astype(self.z.dtype)
