"""log ₀F₁(; d/2; κ²/4), the log normaliser of the von Mises–Fisher distribution."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import Chebyshev, Polynomial

from jaxcode.numerics.normal import fast_log
from jaxcode.numerics.polynomials import power_series

SHIFT = 16
TERMS = 8
DEGREE = 32


def log_normaliser(dimensions: ArrayLike, precision: ArrayLike) -> Float[Array, "..."]:
    """log ₀F₁(; d/2; κ²/4), differentiable in both arguments.

    Args:
        dimensions: Any real d ≥ 2. A plain number is fastest.
        precision: κ ≥ 0.

    Returns:
        An array in the arguments' shape.

    Example:
        >>> round(float(jc.log_normaliser(3, 2.0)), 4)
        0.5952
    """
    kappa = jnp.asarray(precision, float)
    if not isinstance(dimensions, int | float):
        return _any_dimension(jnp.asarray(dimensions, float) / 2, kappa)
    if dimensions >= 2 * (SHIFT + 1):
        return _debye(jnp.asarray(dimensions / 2 - 1), kappa)
    return _tabulated(float(dimensions), kappa)


@jax.jit
def log_i0e(kappa: Float[Array, "..."]) -> Float[Array, "..."]:
    """log I₀(κ) - κ. Rounding swamps the second derivative of JAX's `i0e` at a large κ."""
    c, remainder, _ = _polynomials(2.0)
    t = c / (c + kappa)
    return fast_log(t) / 2 + (1 - t) * power_series(remainder, 2 * t - 1)


@functools.cache
def _polynomials(dimensions: float) -> tuple[float, list[float], list[float]]:
    """With t = c/(c + κ), the value’s remainder and the slope are (1 - t)·polynomial(2t - 1)."""
    order, c = dimensions / 2 - 1, 5 + dimensions / 2

    def slope(y: np.ndarray) -> np.ndarray:
        kappa = c * (1 - y) / (1 + y)
        return scipy.special.ive(order + 1, kappa) / scipy.special.ive(order, kappa) * 2 / (1 - y)

    def remainder_slope(y: np.ndarray) -> np.ndarray:
        t = (1 + y) / 2
        return -(slope(y) * (1 - t) - 1 + (order + 0.5) * t / c) * c / (2 * t**2)

    remainder = Chebyshev.interpolate(remainder_slope, DEGREE).integ(lbnd=1) // Chebyshev(
        [0.5, -0.5]
    )
    series = (remainder, Chebyshev.interpolate(slope, DEGREE))
    for_value, for_slope = (each.convert(kind=Polynomial).coef.tolist() for each in series)
    return c, for_value, for_slope


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _tabulated(dimensions: float, kappa: Array) -> Array:
    c, remainder, _ = _polynomials(dimensions)
    stretch = 1 + kappa / c
    leading = kappa - (dimensions - 1) / 2 * fast_log(stretch)
    # Ending on a division makes XLA store this, not repeat it for each item of a display.
    return (leading * stretch + kappa / c * power_series(remainder, 2 / stretch - 1)) / stretch


@_tabulated.defjvp
def _tabulated_jvp(dimensions: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    (kappa,), (c, _, series) = primals, _polynomials(dimensions)
    slope = kappa * power_series(series, 2 / (1 + kappa / c) - 1) / (c + kappa)
    return _tabulated(dimensions, kappa), slope * tangents[0]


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
