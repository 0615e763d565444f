"""Rough models of each subject's likelihood, which choose the coordinates that NUTS moves in.

Standard normal offsets are mapped to the subjects' posterior under the sketch, given the group.
The change of variables is exact, so a poor sketch costs speed and never accuracy.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

BySubject = Float[Any, "subject position"]
Matrices = Float[Any, "subject position position"]
Column = Float[Any, "subject 1"]
RIDGE = 0.02
MOST_CHANGE = 2.0


class Sketch(NamedTuple):
    """A quadratic, pull·u - u·curvature·u/2, except along one `pivot` of each subject.

    The pivot's own width and centre follow the other coordinates. That straightens the curved
    and narrowing ridge of two parameters that trade off, such as p and the noise.
    """

    pull: BySubject
    curvature: Matrices
    pivot: BySubject
    middle: BySubject
    width_weights: Float[Any, "subject position+1"]
    centre_weights: Float[Any, "subject position+3"]


def flat_sketch(subjects: int, size: int) -> Sketch:
    """Gives the usual non-centred coordinates."""
    shapes = [(size,), (size, size), (size,), (size,), (size + 1,), (size + 3,)]
    return Sketch(*(np.zeros((subjects, *shape)) for shape in shapes))


class Chart(NamedTuple):
    """A sketch at given group values. A deviation is a distance from `centre`, in `scale`s."""

    sketch: Sketch
    centre: BySubject
    scale: BySubject

    def deviations(self, offsets: BySubject) -> tuple[BySubject, Float[Array, ""]]:
        """Also returns the map's log Jacobian."""
        precision, root, pull = self._normal()
        shifted = solve_triangular(root, pull[..., None], lower=True) + offsets[..., None]
        normal = solve_triangular(root, shifted, lower=True, trans="T")[..., 0]
        residual, old = self._residual(normal, precision, pull)
        mean, new = self._pivot_given(normal)
        moved = jnp.where(self.sketch.pivot > 0, mean + residual / jnp.sqrt(new), normal)
        log_root = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum()
        return moved, jnp.log(old / new).sum() / 2 - log_root

    def offsets(self, deviations: BySubject) -> BySubject:
        """The inverse of `deviations`."""
        precision, root, pull = self._normal()
        residual, old = self._residual(deviations, precision, pull)
        mean, new = self._pivot_given(deviations)
        missing = (deviations - mean) * jnp.sqrt(new) - residual
        normal = deviations + self.sketch.pivot * missing / jnp.sqrt(old)
        shift = solve_triangular(root, pull[..., None], lower=True)[..., 0]
        return jnp.sum(root * normal[..., None], axis=1) - shift

    def _normal(self) -> tuple[Matrices, Matrices, BySubject]:
        """The deviations' posterior under the quadratic alone."""
        sketch, centre, scale = self
        precision = jnp.eye(scale.shape[1]) + scale[:, :, None] * sketch.curvature * scale[:, None]
        pull = scale * (sketch.pull - jnp.sum(sketch.curvature * centre[:, None], axis=2))
        return precision, jnp.linalg.cholesky(precision), pull

    def _at_pivot(self, values: BySubject) -> Column:
        return jnp.sum(self.sketch.pivot * values, axis=1, keepdims=True)

    def _residual(
        self, x: BySubject, precision: Matrices, pull: BySubject
    ) -> tuple[Column, Column]:
        """The pivot's standard score given the other coordinates, and its precision."""
        own = 1 + self._at_pivot(jnp.diagonal(precision, axis1=1, axis2=2) - 1)
        return self._at_pivot(jnp.sum(precision * x[:, None], axis=2) - pull) / jnp.sqrt(own), own

    def _pivot_given(self, deviations: BySubject) -> tuple[Column, Column]:
        """The pivot's mean and precision on the curved ridge, given the other coordinates."""
        sketch, centre, scale = self
        others = (1 - sketch.pivot) * (centre + scale * deviations - sketch.middle)
        change = _change(others, sketch.width_weights, jnp)
        features = jnp.concatenate([jnp.ones_like(change), others, change, 1 / change], axis=1)
        target = jnp.sum(features * sketch.centre_weights, axis=1, keepdims=True)
        sharpness = jnp.exp(sketch.width_weights[:, :1]) * change
        slope = self._at_pivot(scale) * sharpness
        gap = target - sharpness * self._at_pivot(centre - sketch.middle)
        return slope * gap / (1 + slope**2), 1 + slope**2


def _change(others: Any, width_weights: Any, library: Any) -> Any:
    """The factor by which the pivot narrows. It levels off, since far out the sketch is a guess."""
    exponent = (others * width_weights[:, 1:]).sum(-1, keepdims=True)
    return library.exp(MOST_CHANGE * library.tanh(exponent / MOST_CHANGE))


def fit_sketch(
    points: np.ndarray, scores: np.ndarray, information: np.ndarray, scale: BySubject
) -> Sketch:
    """From the slopes and curvatures measured at each of several draws, on the first axis."""
    middle, size = points.mean(0), points.shape[2]
    away, diagonal = points - middle, np.diagonal(information, axis1=2, axis2=3) + 1e-12
    flat = flat_sketch(*middle.shape)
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
    if not pivot.any():
        return flat._replace(pull=pull, curvature=curvature)

    others = (1 - pivot) * away
    width_weights = _regress(others, np.log(stiffness) / 2)
    change = _change(others, width_weights, np)
    target = np.exp(width_weights[:, :1]) * change * (np.sum(pivot * away, 2, keepdims=True) + step)
    centre_weights = _regress(
        np.concatenate([others, change, 1 / change], axis=2), target, RIDGE / 100
    )
    return Sketch(pull, curvature, pivot, middle, width_weights, centre_weights)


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
