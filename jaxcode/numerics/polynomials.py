"""Polynomials on [-1, 1] in the Chebyshev basis.

The fixed matrices are NumPy's, so building a model compiles nothing.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import chebyshev


def power_series(coefficients: Sequence[ArrayLike], x: Array) -> Array:
    """The polynomial with these coefficients, lowest power first.

    Estrin's scheme: unlike Horner's, its steps do not wait for one another.
    """
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return jnp.asarray(terms[0])


def chebyshev_terms(t: Float[Array, "..."], size: int) -> list[Float[Array, "..."]]:
    """The first `size` Chebyshev polynomials at t."""
    terms = [jnp.ones_like(t), t]
    while len(terms) < size:
        terms.append(2 * t * terms[-1] - terms[-2])
    return terms[:size]


def evaluate(series: Float[Array, " size"], t: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.stack(chebyshev_terms(t, len(series)), axis=-1) @ series


def square(series: Float[Array, " size"]) -> Float[Array, " 2*size-1"]:
    size = 2 * len(series) - 1
    at_nodes = chebyshev.chebvander(chebyshev.chebpts1(size), size - 1)
    return jnp.dot(np.linalg.inv(at_nodes), jnp.dot(at_nodes[:, : len(series)], series) ** 2)


def derivative(series: Float[Array, " size"]) -> Float[Array, " size"]:
    size = len(series)
    return jnp.dot(chebyshev.chebder(np.eye(size + 1))[:, :size], series)


def interpolating_basis(nodes: int, capacity: int) -> Float[np.ndarray, "capacity capacity"]:
    """The matrix that takes values at equally spaced nodes to a series, padded with zeros."""
    basis = np.zeros((capacity, capacity))
    at_nodes = chebyshev.chebvander(np.linspace(-1, 1, nodes), nodes - 1)
    basis[:nodes, :nodes] = np.linalg.inv(at_nodes)
    return basis


def orthonormal_basis(
    sample: Float[np.ndarray, " sample"], weights: np.ndarray, size: int, capacity: int
) -> Float[np.ndarray, "capacity capacity"]:
    """Columns are the series of the polynomials that are orthonormal over this sample."""
    terms = chebyshev.chebvander(sample, size - 1) * np.sqrt(weights / weights.sum())[:, None]
    triangle = np.linalg.qr(terms, mode="r")
    basis = np.zeros((capacity, capacity))
    basis[:size, :size] = np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])
    return basis


Shares = Float[Array, "point node"]
LEAST_REACH = 0.05


def interpolation(
    points: Float[Array, " point"], count: int
) -> tuple[Float[Array, " node"], Shares]:
    """Rising Chebyshev nodes across the points, and each point's share in the nodes' values."""
    middle = (points.max() + points.min()) / 2
    # Points that coincide still need a span, or there would be no slope to follow.
    reach = jnp.hypot(points.max() - middle, LEAST_REACH)
    nodes = np.polynomial.chebyshev.chebpts1(count)
    from_values = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, count - 1))
    terms = jnp.stack(chebyshev_terms((points - middle) / reach, count), axis=1)
    return middle + reach * nodes, terms @ from_values


def between_nodes(table: Float[Array, "*row node"], place: Array, row: ArrayLike = 0) -> Array:
    """Values at fractional places in a row, from the cubic through the four nearest nodes."""
    count, to_series = table.shape[-1], np.linalg.inv(np.vander(np.arange(4), increasing=True))
    runs = jnp.stack([table[..., k : count - 3 + k] for k in range(4)], axis=-1)
    first = jnp.clip(place.astype(jnp.int32) - 1, 0, count - 4)
    series = (runs @ to_series.T).reshape(-1, 4)[first + (count - 3) * jnp.int32(row)]
    return power_series(list(jnp.moveaxis(series, -1, 0)), place - first)
