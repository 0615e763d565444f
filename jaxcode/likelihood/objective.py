"""The weighted sum of log-likelihoods and log priors, with its gradient."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcode.likelihood.blocks import map_blocks
from jaxcode.likelihood.linked import Inputs, LinkedTask

PULL = 0.5
Point = Float[Array, " position"]
Numbers = TypeVar("Numbers", Array, np.ndarray)


class Objective(eqx.Module):
    """The blocks of one fit. `position` maps their entries into the point being fitted.

    A coefficient's log prior is shared out among the entries that use it, by `prior_share`. With
    None the priors are left out of the program, which they would lengthen by a fifth.
    """

    inputs: Inputs
    response: Float[Array, "block place *part"]
    weights: Float[Array, "block place"]
    position: Int[Array, "block entry"]
    prior_share: Float[Array, "block entry"] | None
    reach: Float[Array, "#position"]
    tilt: Float[Array, "#position"]

    def _blocks(self, point: Point) -> tuple:
        return point[self.position], self.inputs, self.response, self.weights, self.prior_share

    def value_and_grad(
        self, task: LinkedTask, point: Point
    ) -> tuple[Float[Array, ""], Point, Float[Array, " block"]]:
        """The negative log density, its gradient, and each block's log-likelihood."""
        # Differentiating block by block keeps no block's intermediate values for later.
        (losses, log_likelihoods), gradients = map_blocks(
            lambda block: jax.value_and_grad(block_loss, 1, has_aux=True)(task, *block),
            self._blocks(point),
            self.weights.shape[1],
            task.batching,
        )
        cost, pull = leash(point, self.reach)
        loss = losses.sum() + jnp.sum(cost + self.tilt * point)
        return loss, (pull + self.tilt).at[self.position].add(gradients), log_likelihoods

    def log_likelihoods(self, task: LinkedTask, point: Point) -> Float[Array, " block"]:
        return map_blocks(
            lambda block: block_loss(task, *block)[1],
            self._blocks(point),
            self.weights.shape[1],
            task.batching,
        )


def block_loss(
    task: LinkedTask,
    coordinates: Float[Array, " entry"],
    inputs: Inputs,
    response: Float[Array, "place *part"],
    weights: Float[Array, " place"],
    prior_share: Float[Array, " entry"] | None,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Also the block's log-likelihood."""
    estimates, log_prior = task.constrain(coordinates)
    log_likelihood = _weighted_sum(weights, task.pointwise(estimates, inputs, response)[0])
    prior = 0 if prior_share is None else _weighted_sum(prior_share, log_prior)
    return -log_likelihood - prior, log_likelihood


def leash(point: Numbers, reach: Numbers) -> tuple[Numbers, Numbers]:
    """A cost on coordinates beyond their reach, and its slope.

    Where the likelihood has gone flat, nothing else would stop a fit before its numbers overflow.
    The pull never exceeds `PULL`, so data that tell anything there hardly feel it.
    """
    excess = point - point.clip(-reach, reach)
    length = (1 + excess**2) ** 0.5
    return PULL * (length - 1), PULL * excess / length


def _weighted_sum(weights: Array, values: Array) -> Array:
    return jnp.sum(jnp.where(weights > 0, weights * values, 0))
