"""The weighted sum of log-likelihoods and log priors, with its gradient."""

import dataclasses
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxcode.likelihood.blocks import map_blocks, skips_spare_blocks
from jaxcode.likelihood.linked import Inputs, LinkedTask

PULL = 0.5
Point = Float[Array, " position"]


class Selection(NamedTuple):
    """One fit's unit, the weighting of its trials, and its `blocks` from the `first`."""

    unit: Int[np.ndarray, "*job"]
    weighting: Int[np.ndarray, "*job"]
    first: Int[np.ndarray, "*job"]
    blocks: Int[np.ndarray, "*job"]


class Objective(eqx.Module):
    """The blocks of one fit. `position` maps their entries into the point being fitted.

    A coefficient's log prior is shared out among the entries that use it, by `prior_share`. With
    None the priors are left out of the program, which they would lengthen by a fifth.

    To `select` fits from, it holds the blocks of all the units, and has a leading axis of
    weightings or of units where one is marked.
    """

    inputs: Inputs
    response: Float[Array, "block place *part"]
    weights: Float[Array, "*weighting block place"]
    position: Int[Array, "block entry"]
    prior_share: Float[Array, "block entry"] | None
    reach: Float[Array, "*unit #position"]
    tilt: Float[Array, "*unit #position"]

    def split(self) -> tuple[dict[str, PyTree], Self]:
        """What all fits have in common, and the rest. One unit's fits need no copies of it."""
        names = ("inputs", "response", "position") if len(self.reach) == 1 else ()
        common = {name: getattr(self, name) for name in names}
        return common, self.joined(dict.fromkeys(names))

    def joined(self, common: dict[str, PyTree]) -> Self:
        return dataclasses.replace(self, **common)

    def select(self, job: Selection, count: int) -> "Objective":
        """Padded with weightless repeats up to `count` blocks."""
        block = jnp.arange(count)
        rows, real = job.first + jnp.minimum(block, job.blocks - 1), (block < job.blocks)[:, None]
        by_block = (self.inputs, self.response, self.position, self.prior_share)
        inputs, response, position, prior_share = jax.tree.map(lambda x: x[rows], by_block)
        weights, by_unit = self.weights[job.weighting, rows] * real, (self.reach, self.tilt)
        own = (x[job.unit] for x in by_unit)
        return Objective(inputs, response, weights, position, prior_share * real, *own)

    def _blocks(self, point: Point) -> tuple:
        return point[self.position], self.inputs, self.response, self.weights, self.prior_share

    def value_and_grad(
        self, task: LinkedTask, point: Point
    ) -> tuple[Float[Array, ""], Point, Float[Array, " block"]]:
        """The negative log density, its gradient, and each block's log-likelihood."""
        size = self.weights.shape[1]

        # Differentiating block by block keeps no block's intermediate values for later.
        def of_block(block: tuple) -> PyTree:
            return jax.value_and_grad(block_loss, 1, has_aux=True)(task, *block)

        def unless_spare(block: tuple) -> PyTree:
            coordinates, *_, weights, prior_share = block
            nothing = (2 * (jnp.zeros((), coordinates.dtype),), jnp.zeros_like(coordinates))
            return jax.lax.cond(
                weights.any() | prior_share.any(), of_block, lambda _: nothing, block
            )

        several = len(self.weights) > 1 and self.prior_share is not None
        skips = several and skips_spare_blocks(size, task.batching)
        (losses, log_likelihoods), gradients = map_blocks(
            unless_spare if skips else of_block, self._blocks(point), size, task.batching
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
    log_likelihood = weighted_sum(weights, task.pointwise(estimates, inputs, response)[0])
    prior = 0 if prior_share is None else weighted_sum(prior_share, log_prior)
    return -log_likelihood - prior, log_likelihood


def leash[Numbers: (Array, np.ndarray)](point: Numbers, reach: Numbers) -> tuple[Numbers, Numbers]:
    """A cost on coordinates beyond their reach, and its slope.

    Where the likelihood has gone flat, nothing else would stop a fit before its numbers overflow.
    The pull never exceeds `PULL`, so data that tell anything there hardly feel it.
    """
    excess = point - point.clip(-reach, reach)
    length = (1 + excess**2) ** 0.5
    return PULL * (length - 1), PULL * excess / length


def weighted_sum(weights: Array, values: Array) -> Array:
    return jnp.sum(jnp.where(weights > 0, weights * values, 0))
