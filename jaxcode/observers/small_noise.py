"""The small-noise observer: a stimulus x gives an estimate distributed N(m(x), s²(x))."""

import abc
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcode.errors import InputError, TooFlexibleError
from jaxcode.numerics import polynomials
from jaxcode.parameters import Parameter, positive, real

MOST_NODES = 8
Range = tuple[float, float]


def standardise(x: Any, range: Range) -> Any:
    """The stimulus range, mapped onto [-1, 1]."""
    return (2 * x - range[0] - range[1]) / (range[1] - range[0])


def _check_nodes(nodes: int, least: int, capacity: int) -> None:
    if not least <= nodes <= min(capacity, MOST_NODES):
        raise InputError(f"A polynomial has 2 to {MOST_NODES} nodes, not {nodes}.")


def _check_distinct(nodes: int, stimuli: np.ndarray) -> None:
    if nodes > (distinct := len(stimuli)):
        raise TooFlexibleError(f"{nodes} nodes are more than the {distinct} distinct stimuli.")


class AbstractNoise(eqx.Module):
    @abc.abstractmethod
    def variance(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        """s²(x), elementwise."""

    def adapt(self, stimuli: Float[np.ndarray, " stimulus"]) -> Self:
        """Given the distinct stimuli, before a fit."""
        return self


class PolynomialNoise(AbstractNoise):
    """s(x) through its values at equally spaced nodes. One node is constant noise."""

    values: Parameter
    basis: Float[np.ndarray, "capacity capacity"]
    range: Range

    def __init__(self, range: Range, nodes: int, capacity: int):
        _check_nodes(nodes, 1, capacity)
        at = np.full(capacity, np.nan)
        if nodes > 1:
            at[:nodes] = np.linspace(*range, nodes)
        typical = np.full(capacity, (range[1] - range[0]) / 4)
        self.values = positive("noise", typical, 1.25, at=at, used=np.arange(capacity) < nodes)
        self.basis = polynomials.interpolating_basis(nodes, capacity)
        self.range = range

    def adapt(self, stimuli: Float[np.ndarray, " stimulus"]) -> Self:
        _check_distinct(self.values.used.sum(), stimuli)
        return self

    @property
    def series(self) -> Float[Array, " capacity"]:
        return jnp.dot(self.basis, self.values.value)

    def variance(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        return polynomials.evaluate(self.series, standardise(x, self.range)) ** 2


class PowerNoise(AbstractNoise):
    """s² = floor² + growth²·|u|^(exponent + 1), with u = x - centre in half ranges."""

    floor: Parameter
    growth: Parameter
    centre: Parameter
    exponent: Parameter
    half_range: float

    def __init__(self, range: Range):
        self.half_range = (range[1] - range[0]) / 2
        self.floor = positive("noise_floor", self.half_range / 2, 1.25)
        self.growth = positive("noise_growth", self.half_range / 2, 1.25)
        self.centre = real("noise_centre", range[0] + self.half_range, self.half_range / 2)
        self.exponent = positive("noise_exponent", 1.0, 0.75)

    def variance(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        distance = jnp.abs(x - self.centre.value) / self.half_range
        apart = distance > 0
        power = jnp.exp((self.exponent.value + 1) * jnp.log(jnp.where(apart, distance, 1)))
        return self.floor.value**2 + self.growth.value**2 * jnp.where(apart, power, 0)


class PolynomialTransform(eqx.Module):
    """m(x) = x + Σ cₖ qₖ(x), where the qₖ are orthonormal over the stimuli that were shown.

    Leaving out q₁ gives m a regression slope of one on x, which settles the scale that choices
    cannot. q₀ is an offset. With no nodes, m(x) = x.
    """

    weights: Parameter
    basis: Float[np.ndarray, "capacity capacity"]
    range: Range

    def __init__(self, range: Range, nodes: int | None, capacity: int, normalise: bool = True):
        if nodes is not None:
            _check_nodes(nodes, 2, capacity)
        degree = np.arange(capacity)
        used = (degree < (nodes or 0)) & ((degree != 1) | (not normalise))
        spread = (range[1] - range[0]) / 10
        self.weights = real("transform", np.zeros(capacity), spread, at=degree, used=used)
        self.basis = polynomials.orthonormal_basis(
            *np.polynomial.legendre.leggauss(capacity), capacity, capacity
        )
        self.range = range

    def adapt(
        self, stimuli: Float[np.ndarray, " stimulus"], counts: np.ndarray, offset_matters: bool
    ) -> Self:
        used = self.weights.used.copy()
        if not used.any():
            return self
        nodes = int(np.flatnonzero(used)[-1]) + 1
        _check_distinct(nodes, stimuli)
        used[0] &= offset_matters or used[1]
        basis = polynomials.orthonormal_basis(
            standardise(stimuli, self.range), counts, nodes, len(used)
        )
        changed = (self.weights.replace(used=used), basis)
        return eqx.tree_at(lambda part: (part.weights, part.basis), self, changed)

    @property
    def departure(self) -> Float[Array, " capacity"]:
        """The series of m(x) - x."""
        return jnp.dot(self.basis, self.weights.value)

    @property
    def series(self) -> Float[Array, " capacity"]:
        low, high = self.range
        identity = jnp.array([high + low, high - low] + [0] * (len(self.basis) - 2)) / 2
        return identity + self.departure

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, "..."]:
        # With x kept out of the series, no weights give a bias of exactly 0.
        return x + polynomials.evaluate(self.departure, standardise(x, self.range))
