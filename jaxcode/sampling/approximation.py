"""Approximations of each subject's likelihood, which choose the coordinates that NUTS moves in.

Standard normal offsets are mapped to the subjects' posterior under the approximation, given the
group. The change of variables is exact, so a poor approximation costs speed and never accuracy.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxcode.effects.population import Numbers
from jaxcode.execution.devices import inside_users_program
from jaxcode.numerics.normal import fast_log

BySubject = Float[Numbers, "subject position"]
Standard = Float[Numbers, "subject z"]
Column = Float[Array, "subject 1"]
RIDGE = 0.02
MOST_CHANGE = 2.0
MOST_FLARE, WIDE_OFFSETS = 0.2, (1.15, 1.6)
SLACK = 1.0
"""In log density."""


class Approximation(NamedTuple):
    """A quadratic, pull·u - u·curvature·u/2, except along one `pivot` of each subject.

    The pivot's own width and centre follow the other coordinates. That straightens the curved
    and narrowing ridge of two parameters that trade off, such as p and the noise. `pivot_z` marks
    the deviation that moves the pivot and nothing else. `loaded` is the curvature in the
    deviations, before the spreads scale them. An offset x with a `flare` counts as
    x·(1 + (flare·x)²), which brings the far end of a long tail within a path's reach.
    """

    pull: BySubject
    curvature: Float[Numbers, "subject position position"]
    loaded: Float[Numbers, "subject z z"]
    pivot: BySubject
    pivot_z: Standard
    middle: BySubject
    width_weights: Float[Numbers, "subject position+1"]
    centre_weights: Float[Numbers, "subject position+3"]
    flare: Standard

    def without_pivots(self) -> "Approximation":
        return self._replace(pivot_z=0 * self.pivot_z)

    def flared_for(self, sds: Standard | float) -> "Approximation":
        """Offsets that spread more widely than a standard normal usually have a long tail."""
        share = np.interp(sds + 0 * self.flare, WIDE_OFFSETS, (0, 1))
        return self._replace(flare=MOST_FLARE * share)


def flat_approximation(subjects: int, size: int, deviations: int) -> Approximation:
    """Gives the usual non-centred coordinates."""
    shapes = [(size,), (size, size), (deviations, deviations), (size,), (deviations,), (size,)]
    shapes += [(size + 1,), (size + 3,), (deviations,)]
    return Approximation(*(np.zeros((subjects, *shape)) for shape in shapes))


class Reparameterisation(NamedTuple):
    """An approximation at given group values. Subjects' coordinates are `centre + root @ z`."""

    approximation: Approximation
    centre: BySubject
    root: Float[Array, "subject position z"]
    curvature_in_z: Float[Array, "subject z z"]

    def coordinates(self, z: Standard) -> BySubject:
        return self.centre + _times(self.root, z)

    def deviations(self, offsets: Standard) -> tuple[Standard, Float[Array, " subject"]]:
        """z, and the map's log Jacobian."""
        precision, pull = self._normal()
        growth = 1 + (self.approximation.flare * offsets) ** 2
        normal, log_factor = _normal_deviations(precision, pull, offsets * growth)
        log_factor -= fast_log(3 * growth - 2).sum(1)
        residual, old = self._residual(normal, precision, pull)
        mean, new = self._pivot_given(normal)
        moved = jnp.where(self.approximation.pivot_z > 0, mean + residual / jnp.sqrt(new), normal)
        return moved, jnp.log(old / new)[:, 0] / 2 - log_factor

    def offsets(self, z: Standard) -> Standard:
        """The inverse of `deviations`."""
        precision, pull = self._normal()
        factor = jnp.linalg.cholesky(precision)
        residual, old = self._residual(z, precision, pull)
        mean, new = self._pivot_given(z)
        missing = (z - mean) * jnp.sqrt(new) - residual
        normal = z + self.approximation.pivot_z * missing / jnp.sqrt(old)
        shift = solve_triangular(factor, pull[..., None], lower=True)[..., 0]
        flared = _times(factor.mT, normal) - shift
        # The one real root of the cubic.
        bend = 3**0.5 / 2 * jnp.maximum(self.approximation.flare, 1e-12)
        return jnp.sinh(jnp.arcsinh(3 * bend * flared) / 3) / bend

    def _normal(self) -> tuple[Array, Array]:
        """z's posterior under the quadratic alone: its precision and its pull."""
        approximation, centre, root, curvature = self
        precision = jnp.eye(root.shape[2]) + curvature
        pull = _times(root.mT, approximation.pull - _times(approximation.curvature, centre))
        return precision, pull

    def _residual(self, z: Standard, precision: Array, pull: Array) -> tuple[Column, Column]:
        """The pivot's standard score given the other deviations, and its precision."""
        pivot = self.approximation.pivot_z
        stiffness = 1 + _at(pivot, _diagonal(precision) - 1)
        return _at(pivot, _times(precision, z) - pull) / jnp.sqrt(stiffness), stiffness

    def _pivot_given(self, z: Standard) -> tuple[Column, Column]:
        """The pivot's mean and precision on the curved ridge, given the other deviations."""
        *_, pivot, pivot_z, middle, width_weights, centre_weights, _ = self.approximation
        away = self.coordinates(z * (1 - pivot_z)) - middle
        others = (1 - pivot) * away
        change = _change(others, width_weights, jnp)
        features = jnp.concatenate([jnp.ones_like(change), others, change, 1 / change], axis=1)
        sharpness = jnp.exp(width_weights[:, :1]) * change
        slope = _at(pivot, _times(self.root, pivot_z)) * sharpness
        gap = _at(features, centre_weights) - sharpness * _at(pivot, away)
        return slope * gap / (1 + slope**2), 1 + slope**2


@jax.custom_jvp
def _normal_deviations(precision: Array, pull: Array, offsets: Standard) -> tuple[Standard, Array]:
    """Normal draws made from standard ones, and the log of how much that shrinks volumes."""
    return _whitened(precision, pull, offsets)[0]


def _whitened(precision: Array, pull: Array, offsets: Standard) -> tuple[tuple, Array, Array]:
    """With them come the inverse of the precision's Cholesky factor, and that times the pull."""
    factor = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
    identity = jnp.broadcast_to(np.eye(pull.shape[1], dtype=factor.dtype), factor.shape)
    inverse = solve_triangular(factor, identity, lower=True)
    mean = _times(inverse, pull)
    return (_times(inverse.mT, mean + offsets), fast_log(_diagonal(factor)).sum(1)), inverse, mean


@_normal_deviations.defjvp
@inside_users_program()
def _normal_deviations_jvp(primals: tuple, tangents: tuple) -> tuple:
    """By products alone. JAX's own rule takes four more triangular solves."""
    (values, inverse, mean), offsets = _whitened(*primals), primals[2]
    change, size = inverse @ tangents[0] @ inverse.mT, offsets.shape[1]
    upper_half = np.triu(np.ones((size, size))) - np.eye(size) / 2
    moved = jnp.sum(change * (mean[:, None] + upper_half * offsets[:, None]), axis=2)
    white = _times(inverse, tangents[1]) + tangents[2] - moved
    return values, (_times(inverse.mT, white), _diagonal(change).sum(1) / 2)


def _diagonal(matrices: Array) -> Array:
    """Indexing would need a scatter for its gradient."""
    return jnp.sum(matrices * np.eye(matrices.shape[2]), axis=2)


def _times(matrices: Numbers, vectors: Numbers) -> Array:
    return jnp.sum(matrices * vectors[:, None], axis=2)


def _at(weights: Numbers, values: Numbers) -> Column:
    return jnp.sum(weights * values, axis=1, keepdims=True)


def _change(others: Numbers, width_weights: Numbers, library: ModuleType) -> Numbers:
    """The factor by which the pivot narrows. It levels off, since far out it is only a guess."""
    exponent = (others * width_weights[:, 1:]).sum(-1, keepdims=True)
    return library.exp(MOST_CHANGE * library.tanh(exponent / MOST_CHANGE))


def fit_approximation(
    points: np.ndarray,
    scores: np.ndarray,
    information: np.ndarray,
    weights: np.ndarray,
    root: np.ndarray,
) -> Approximation:
    """From the slopes and curvatures measured at each of several draws, on the first axis."""
    middle, size = points.mean(0), points.shape[2]
    away, diagonal = points - middle, np.diagonal(information, axis1=2, axis2=3) + 1e-12
    private = np.abs(root) * (np.count_nonzero(root, axis=1) == 1)[:, None]
    scale = private.max(2, initial=0)
    pivot = _pivots(away, np.log1p(scale**2 * diagonal)) * (scale > 0) * (len(points) > 2 * size)

    # The other coordinates' curvature is averaged after the pivot is taken out of it. Averaged
    # before, the turning of a ridge would pass for curvature along it.
    stiffness = np.sum(pivot * diagonal, axis=2, keepdims=True) + 1e-12
    lean = np.einsum("dsij,sj->dsi", information, pivot) / stiffness
    step = np.sum(pivot * scores, axis=2, keepdims=True) / stiffness
    rest = information - stiffness[..., None] * lean[..., None] * lean[:, :, None]
    pull = (scores - lean * stiffness * step + np.einsum("dsij,dsj->dsi", rest, points)).mean(0)
    typical, lean = np.exp(np.log(stiffness).mean(0)), lean.mean(0)
    pull += typical * lean * (np.sum(lean * middle, axis=1, keepdims=True) + step.mean(0))
    curvature = rest.mean(0) + typical[..., None] * lean[..., None] * lean[:, None]
    quadratic = (pull, curvature, weights.mT @ curvature @ weights)
    if not pivot.any():
        return Approximation(*quadratic, *flat_approximation(*root.shape)[3:])

    others = (1 - pivot) * away
    width_weights = _regress(others, np.log(stiffness) / 2)
    change = _change(others, width_weights, np)
    target = np.exp(width_weights[:, :1]) * change * (np.sum(pivot * away, 2, keepdims=True) + step)
    centre_weights = _regress(
        np.concatenate([others, change, 1 / change], axis=2), target, RIDGE / 100
    )
    choices = np.einsum("sp,spz->sz", pivot, private)
    pivot_z = np.eye(root.shape[2])[choices.argmax(1)] * choices.any(1, keepdims=True)
    ridge = (pivot, pivot_z, middle, width_weights, centre_weights)
    return Approximation(*quadratic, *ridge, flare=0 * pivot_z)


def best_of[Candidate](candidates: Sequence[Candidate], misfits: np.ndarray) -> Candidate:
    """For each subject, the first candidate that describes its draws nearly as well as any."""
    chosen = np.argmax(misfits <= np.nanmin(misfits, axis=0) + SLACK, axis=0)
    subjects = np.arange(len(chosen))
    return jax.tree.map(lambda *parts: np.stack(parts)[chosen, subjects], *candidates)


def _pivots(away: np.ndarray, log_stiffness: np.ndarray) -> BySubject:
    """For each subject, the coordinate whose width depends most on the others."""
    explained = []
    for position, own in enumerate(np.eye(away.shape[2])):
        weights = _regress(away * (1 - own), log_stiffness[..., position, None])
        explained.append(np.sum(away * weights[:, 1:], axis=2).var(0))
    return np.eye(away.shape[2])[np.argmax(explained, axis=0)]


def _regress(features: np.ndarray, target: np.ndarray, ridge: float = RIDGE) -> np.ndarray:
    """Each subject's intercept and slopes, with the slopes shrunk a little."""
    centred = features - features.mean(0)
    gram = np.einsum("dsi,dsj->sij", centred, centred)
    gram += np.eye(gram.shape[1]) * (ridge * gram + 1e-12)
    slopes = np.linalg.solve(gram, np.sum(centred * target, axis=0)[..., None])[..., 0]
    return np.hstack([target.mean(0) - np.sum(slopes * features.mean(0), 1, keepdims=True), slopes])
