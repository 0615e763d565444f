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
RIDGE = 0.02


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


def deviations(
    sketch: Sketch, centre: BySubject, scale: BySubject, offsets: BySubject
) -> tuple[BySubject, Float[Array, ""]]:
    """The subjects' distances from `centre` in units of `scale`, and the map's log Jacobian."""
    precision = jnp.eye(scale.shape[1]) + scale[:, :, None] * sketch.curvature * scale[:, None]
    root = jnp.linalg.cholesky(precision)
    pull = scale * (sketch.pull - jnp.sum(sketch.curvature * centre[:, None], axis=2))
    shifted = solve_triangular(root, pull[..., None], lower=True) + offsets[..., None]
    normal = solve_triangular(root, shifted, lower=True, trans="T")[..., 0]

    def at_pivot(values: BySubject) -> Float[Array, "subject 1"]:
        return jnp.sum(sketch.pivot * values, axis=1, keepdims=True)

    old = 1 + at_pivot(jnp.diagonal(precision, axis1=1, axis2=2) - 1)
    residual = at_pivot(jnp.sum(precision * normal[:, None], axis=2) - pull) / jnp.sqrt(old)
    others = (1 - sketch.pivot) * (centre + scale * normal - sketch.middle)
    features = jnp.concatenate([jnp.ones_like(old), others], axis=1)
    base, log_sharpness = (
        sketch.width_weights[:, :1],
        jnp.sum(features * sketch.width_weights, 1, keepdims=True),
    )
    change = jnp.exp(log_sharpness - base)
    features = jnp.concatenate([features, change, 1 / change], axis=1)
    target = jnp.sum(features * sketch.centre_weights, axis=1, keepdims=True)
    sharpness, own = jnp.exp(log_sharpness), at_pivot(scale)
    new = 1 + (own * sharpness) ** 2
    mean = own * sharpness * (target - sharpness * at_pivot(centre - sketch.middle)) / new
    moved = jnp.where(sketch.pivot > 0, mean + residual / jnp.sqrt(new), normal)
    log_root = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum()
    return moved, jnp.log(old / new).sum() / 2 - log_root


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
    change = np.exp(np.sum(others * width_weights[:, 1:], axis=2, keepdims=True))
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
