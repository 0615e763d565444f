"""Mixing a model's answers with guesses."""

from collections.abc import Sequence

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


def log_sum(terms: Float[Array, "term ..."]) -> Float[Array, "..."]:
    """log Σ exp(terms)."""
    top = jax.lax.stop_gradient(terms).max(0)
    return top + fast_log(jnp.exp(terms - top).sum(0))


def log_sum_exp(features: Sequence[Array], kernels: Sequence[Array]) -> Float[Array, " trial"]:
    """log Σ exp(Σ features.T @ kernels) over a mixture's parts."""
    if features[0].shape[1] > 1:
        return _by_products(jnp.concatenate(features), jnp.concatenate(kernels))
    # Learning trials come one by one under `vmap`. They share only their first kernels.
    own = (
        f * k
        for pair in zip(features[1:], kernels[1:], strict=True)
        for f, k in zip(*pair, strict=True)
    )
    return log_sum(sum(own, features[0][:, 0] @ kernels[0]))[None]


@jax.custom_jvp
def _by_products(
    features: Float[Array, "feature trial"], kernels: Float[Array, "feature part"]
) -> Float[Array, " trial"]:
    return _shares(features, kernels)[0]


def _shares(features: Array, kernels: Array) -> tuple[Array, Array, Array]:
    exponents = kernels.T @ features
    shift = jax.lax.stop_gradient(exponents).max(0)
    shares = jnp.exp(exponents - shift)
    # One product gives the total and its derivatives.
    moments = jnp.vstack([jnp.ones_like(kernels[:1]), kernels]) @ shares
    return shift + fast_log(moments[0]), shares, moments


@_by_products.defjvp
def _by_products_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    value, shares, moments = _shares(*primals)
    change = moments[1:] * tangents[0] + (tangents[1] @ shares) * primals[0]
    return value, change.sum(0) / moments[0]
