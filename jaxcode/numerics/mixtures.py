"""Mixing a model's answers with guesses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcode.numerics.normal import fast_log


def with_lapse(
    log_prob: Float[Array, " trial"], log_guess: ArrayLike, lapse: Float[Array, ""] | None
) -> Float[Array, " trial"]:
    """log((1 - lapse)·p + lapse·guess), with finite derivatives even at a lapse of zero."""
    if lapse is None:
        return log_prob
    shift = jax.lax.stop_gradient(jnp.maximum(log_prob, jnp.log(lapse) + log_guess))
    # The cap bites only at a lapse near zero, where the true second derivative overflows.
    guess = jnp.exp(jnp.minimum(log_guess - shift, jnp.finfo(shift.dtype).maxexp / 4))
    return shift + fast_log((1 - lapse) * jnp.exp(log_prob - shift) + lapse * guess)
