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

from jaxcode.numerics.polynomials import power_series


def above_zero(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """x, raised to where a logarithm or a quotient of it stays finite in this precision."""
    return jnp.maximum(x, jnp.finfo(jnp.result_type(x)).tiny ** 0.5)


@jax.custom_jvp
def fast_log(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """log x for positive, finite, normal x; elsewhere a value that is not finite."""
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


@functools.cache
def _tail_coefficients() -> list[float]:
    """Φ(-z)·exp(z²/2) is t times this polynomial in 2t - 1, where t = 5/(5 + z)."""

    def scaled_tail(y: np.ndarray) -> Any:
        t = (y + 1) / 2
        return scipy.special.erfcx((5 / t - 5) / math.sqrt(2)) / (2 * t)

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_tail, 22)).tolist()


def _log_cdf_and_slope(z: Array) -> tuple[Array, Array]:
    below = z < 0
    stretch = 1 + jnp.where(below, -z, z) / 5
    # Ending on a division makes XLA store the polynomial, not repeat it for value and slope.
    tail = power_series(_tail_coefficients(), 2 / stretch - 1) / stretch
    bell = jnp.exp(-z * z / 2)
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


def log_normal_mass(low: Float[Array, "..."], high: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(Φ(high) - Φ(low)), mirrored into the lower tail, where no digits cancel."""
    mirrored = low + high > 0
    near, far = log_ndtr(jnp.where(mirrored, -low, high)), log_ndtr(jnp.where(mirrored, -high, low))
    return near + fast_log(above_zero(1 - jnp.exp(far - near)))
