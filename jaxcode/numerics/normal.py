"""The log of the normal distribution function, where a choice model spends most of its time.

XLA's float64 `log` is a scalar library call on a CPU, and `log_ndtr` makes several. Arithmetic
that vectorises is many times faster and as accurate.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float

from jaxcode.execution.devices import on_cpu, series_pay
from jaxcode.numerics.polynomials import power_series

Parts = Float[Array, "... part"]


def above_zero(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """x, raised to where a logarithm or a quotient of it stays finite in this precision."""
    return jnp.maximum(x, jnp.finfo(jnp.result_type(x)).tiny ** 0.5)


@jax.custom_jvp
@jax.jit
def fast_log(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """log x for positive, finite, normal x; elsewhere a value that is not finite."""
    if not series_pay():
        return jnp.log(x)
    info = jnp.finfo(x.dtype)
    integer = jnp.dtype(f"int{info.bits}")
    bits = jax.lax.bitcast_convert_type(x, integer)
    exponent = (bits - np.array(math.sqrt(0.5), x.dtype).view(integer)) >> info.nmant
    # Inside a loop, a second derivative loses the custom rule below and follows this arithmetic.
    # So the mantissa is x times a power of two: made from bits, it would have no derivative.
    mantissa = x * jax.lax.bitcast_convert_type((info.maxexp - exponent) << info.nmant, x.dtype) / 2
    s = (mantissa - 1) / (mantissa + 1)
    atanh = s * power_series([1 / (2 * k + 1) for k in range(11)], s * s)
    value = exponent.astype(jnp.int32).astype(x.dtype) * math.log(2) + 2 * atanh
    return jnp.where(
        (x >= info.tiny) & (x <= info.max), value, jnp.where(x == 0, -jnp.inf, jnp.nan)
    )


fast_log.defjvps(lambda tangent, _, x: tangent / x)


@jax.custom_jvp
def inverse_sqrt(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """XLA turns a division by a root into `rsqrt`, which on a CPU is three times as slow."""
    return jnp.sqrt(1 / x) if on_cpu() else jax.lax.rsqrt(x)


inverse_sqrt.defjvps(lambda tangent, value, _: -0.5 * value**3 * tangent)


@functools.cache
def _tail_coefficients() -> list[float]:
    """Φ(-z)·exp(z²/2) is t times this polynomial in 2t - 1, where t = 5/(5 + z)."""

    def scaled_tail(y: np.ndarray) -> Any:
        t = (y + 1) / 2
        return scipy.special.erfcx((5 / t - 5) / math.sqrt(2)) / (2 * t)

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_tail, 22)).tolist()


@jax.jit
def _scaled_tail(z: Array) -> Array:
    stretch = 1 + z / 5
    # Ending on a division makes XLA store the polynomial, not repeat it for value and slope.
    return power_series(_tail_coefficients(), 2 / stretch - 1) / stretch


@jax.custom_jvp
def lower_tail(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """Φ(z), for z up to zero."""
    return _scaled_tail(-z) * jnp.exp(-z * z / 2)


lower_tail.defjvps(lambda tangent, _, z: jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi) * tangent)


def _log_cdf_and_slope(z: Array) -> tuple[Array, Array]:
    below = z < 0
    tail, bell = _scaled_tail(jnp.where(below, -z, z)), jnp.exp(-z * z / 2)
    # Below zero the factor `bell` is kept out, so that it cannot underflow.
    scaled = jnp.where(below, tail, 1 - tail * bell)
    value = fast_log(scaled) - jnp.where(below, z * z / 2, 0)
    return value, jnp.where(below, 1, bell) / (math.sqrt(2 * math.pi) * scaled)


@jax.custom_jvp
def log_ndtr(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """log Φ(z), unclipped however far z lies in the lower tail."""
    return _log_cdf_and_slope(z)[0]


@log_ndtr.defjvp
def _log_ndtr_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = _log_cdf_and_slope(primals[0])
    return value, slope * tangents[0]


@jax.custom_jvp
def inverse_log_ndtr(log_prob: Float[Array, "..."]) -> Float[Array, "..."]:
    """The z with this log Φ(z), for probabilities up to a half."""
    z = -jnp.sqrt(jnp.maximum(-2 * log_prob - 1.8, 0))
    # log Φ is concave, so Newton's steps close in from any start.
    return jax.lax.fori_loop(0, 5, lambda _, z: z + _newton_step(z, log_prob), z)


def _newton_step(z: Array, log_prob: Array) -> Array:
    value, slope = _log_cdf_and_slope(z)
    return (log_prob - value) / slope


inverse_log_ndtr.defjvps(lambda tangent, z, _: tangent / _log_cdf_and_slope(z)[1])


def log_mixed_mass(log_weights: Parts, low: Parts, high: Parts) -> Float[Array, "..."]:
    """log Σ weight · (Φ(high) - Φ(low)) over the last axis, however far out the bounds lie."""
    # Mirrored into the lower tail, no digits cancel.
    mirrored = low + high > 0
    near, far = jnp.where(mirrored, -low, high), jnp.where(mirrored, -high, low)
    depth = jax.lax.stop_gradient(jnp.minimum(near, 0) ** 2 / 2)
    shift = jax.lax.stop_gradient(log_weights - depth).max(-1)
    weights = jnp.exp(log_weights - depth - shift[..., None])
    return shift + fast_log(above_zero(jnp.sum(weights * _raised_mass(near, far, depth), -1)))


def _raised_bell(z: Array, depth: Array) -> Array:
    # A fused multiplication leaves a rounding error, which far out would overflow.
    return jnp.exp(jnp.minimum(depth - z**2 / 2, 1))


@jax.custom_jvp
def _raised_mass(near: Array, far: Array, depth: Array) -> Array:
    """(Φ(near) - Φ(far))·exp(depth), which cannot underflow. `far` is below zero."""
    tail = _scaled_tail(jnp.abs(near))
    below_near = jnp.where(near < 0, tail, 1 - tail * _raised_bell(near, depth))
    return below_near - _scaled_tail(-far) * _raised_bell(far, depth)


@_raised_mass.defjvp
def _raised_mass_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    near, far, depth = primals
    change = _raised_bell(near, depth) * tangents[0] - _raised_bell(far, depth) * tangents[1]
    return _raised_mass(*primals), change / math.sqrt(2 * math.pi)
