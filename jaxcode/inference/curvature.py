"""Slopes and curvatures of the log density, in the coordinates that are fitted."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcode.inference.density import Density, weighted_sum
from jaxcode.inference.problem import Problem


class Curvature(NamedTuple):
    """`gradient` and `hessian` are the loss's. `information` sums the trials' squared scores."""

    pointwise: Float[np.ndarray, " trial"]
    status: Int[np.ndarray, " trial"]
    subject_scores: Float[np.ndarray, "subject position"]
    information: Float[np.ndarray, "unit position position"]
    gradient: Float[np.ndarray, "unit position"]
    hessian: Float[np.ndarray, "unit position position"]


def measure(
    problem: Problem,
    points: Float[np.ndarray, "unit position"],
    second_order: bool = True,
    response: Float[np.ndarray, "block trial"] | None = None,
) -> Curvature:
    """Without `second_order` the gradient and the Hessian are left at zero."""
    blocks, unit = problem.blocks, problem.unit_of_block
    position = problem.position[:, problem.density.moving]
    response = blocks.response if response is None else response
    inputs = (blocks.features, response, problem.weights, problem.prior_share)
    found = _measure(problem.density, (problem.coordinates(points), *inputs), second_order)
    pointwise, status, scores, gradient, hessian = jax.device_get(found)

    def total(by_block: np.ndarray) -> np.ndarray:
        matrix = np.zeros((*points.shape, problem.width))
        np.add.at(matrix, (unit[:, None, None], position[:, :, None], position[:, None]), by_block)
        return matrix

    slopes = np.zeros(points.shape)
    np.add.at(slopes, (unit[:, None], position), gradient)
    subject_scores = np.zeros((len(problem.trials.subjects), problem.width))
    by_trial = (problem.trials.subject_index[:, None], position[blocks.place // blocks.size])
    np.add.at(subject_scores, by_trial, blocks.unpack(scores))
    information = total(np.swapaxes(scores * problem.weights[..., None], 1, 2) @ scores)
    return Curvature(
        blocks.unpack(pointwise),
        blocks.unpack(status),
        subject_scores,
        information,
        slopes,
        total(hessian),
    )


@functools.partial(jax.jit, static_argnums=2)
def _measure(density: Density, blocks: tuple[Any, ...], second_order: bool) -> tuple[Array, ...]:
    def one(block: tuple[Any, ...]) -> tuple[Array, ...]:
        coordinates, features, response, weights, prior_share = block

        def loss(moving: Array) -> tuple[Array, tuple[Array, Array]]:
            values, log_prior = density.constrain(coordinates.at[density.moving].set(moving))
            pointwise, status = density.pointwise(values, features, response)
            log_density = weighted_sum(weights, pointwise) + weighted_sum(prior_share, log_prior)
            return -log_density, (pointwise, status)

        def slopes(moving: Array) -> Any:
            if second_order:
                gradient, (pointwise, status) = jax.grad(loss, has_aux=True)(moving)
            else:
                gradient, (pointwise, status) = 0 * moving, loss(moving)[1]
            return (gradient, pointwise), (gradient, pointwise, status)

        (hessian, scores), found = jax.jacfwd(slopes, has_aux=True)(coordinates[density.moving])
        return found[1], found[2], scores, found[0], hessian

    return jax.lax.map(one, blocks)
