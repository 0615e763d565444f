"""log ₀F₁(; d/2; κ²/4), the log normaliser of the von Mises–Fisher distribution."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import Polynomial

from jaxcode.numerics.normal import fast_log
from jaxcode.numerics.polynomials import power_series

SHIFT = 16
TERMS = 8
SMALL = 0.5


def log_normaliser(dimensions: ArrayLike, precision: ArrayLike) -> Float[Array, "..."]:
    """For any real d ≥ 2 and κ ≥ 0. A plain number 2 or 3 takes a faster closed form."""
    kappa = jnp.asarray(precision, float)
    if not isinstance(dimensions, int | float) or dimensions not in (2, 3):
        return _any_dimension(jnp.asarray(dimensions, float) / 2, kappa)
    small = kappa < SMALL
    large, z = jnp.where(small, 1, kappa), jnp.where(small, kappa, 0) ** 2 / 4
    if dimensions == 2:
        scaled = jax.scipy.special.i0e(large)
    else:
        scaled = (1 - jnp.exp(-2 * large)) / (2 * large)
    near_zero = z * power_series(_log_series(dimensions / 2), z)
    return jnp.where(small, near_zero, large + fast_log(scaled))


@functools.cache
def _log_series(b: float) -> list[float]:
    """The Taylor coefficients of log ₀F₁(; b; z) from z on, by its Riccati equation."""
    slope = [1 / b]
    for n in range(1, 11):
        slope.append(-sum(slope[k] * slope[n - 1 - k] for k in range(n)) / (n + b))
    return [c / (n + 1) for n, c in enumerate(slope)]


def _any_dimension(b: Array, kappa: Array) -> Array:
    """Debye's expansion is accurate at a high order, and the recurrence down from it is stable."""
    value, above = _debye(b + SHIFT - 1, kappa), _debye(b + SHIFT, kappa)

    def down(state: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        value, ratio = state
        excess = kappa**2 / (4 * (b + step) * (b + step + 1) * ratio)
        return (value + jnp.log1p(excess), 1 + excess), None

    steps = jnp.arange(SHIFT, dtype=kappa.dtype)
    return jax.lax.scan(down, (value, jnp.exp(value - above)), steps, reverse=True)[0][0]


def _debye(order: Array, kappa: Array) -> Array:
    """Written as a difference from κ = 0, so that nothing cancels there."""
    radius = jnp.sqrt(order**2 + kappa**2)
    excess = kappa**2 / (radius + order)
    at_one, quotients = _debye_polynomials()
    powers = order[..., None] ** -jnp.arange(TERMS + 1.0)
    quotient = power_series(
        list(jnp.moveaxis(powers @ jnp.array(quotients), -1, 0)), order / radius
    )
    correction = jnp.log1p(-excess / radius * quotient / (powers @ jnp.array(at_one)))
    leading = excess - order * jnp.log1p(excess / (2 * order)) - jnp.log1p(excess / order) / 2
    return leading + correction


@functools.cache
def _debye_polynomials() -> tuple[list[float], list[list[float]]]:
    """Each uₖ(1), and the coefficients of (uₖ(p) - uₖ(1))/(p - 1)."""
    p, terms = Polynomial([0, 1]), [Polynomial([1])]
    for _ in range(TERMS):
        last = terms[-1]
        terms.append(p**2 * (1 - p**2) * last.deriv() / 2 + ((1 - 5 * p**2) * last).integ() / 8)
    quotients = [[math.fsum(u.coef[i + 1 :]) for i in range(3 * TERMS)] for u in terms]
    return [math.fsum(u.coef) for u in terms], quotients
