"""The one log density behind every fit."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcode.devices import place
from jaxcode.inference.blocks import map_blocks
from jaxcode.parameters import parameters_of, split_slots, with_values
from jaxcode.tasks.task import AbstractTask, Curves, Responses

PULL = 0.5


class Density(eqx.Module):
    """A task as a function of one vector, with a slot for each element of each parameter."""

    task: AbstractTask
    varies: tuple[bool, ...] = eqx.field(static=True)

    def __init__(self, task: AbstractTask):
        self.varies = tuple(p.varies for p in parameters_of(task))
        self.task = place(task, by_lane=False)

    @property
    def moving(self) -> Int[np.ndarray, " slot"]:
        """The slots that derivatives are taken in."""
        sizes = [np.size(p.value) for p in parameters_of(self.task)]
        return np.flatnonzero(np.repeat(self.varies, sizes))

    def at(self, values: Float[Array, " slot"]) -> AbstractTask:
        """The task with these natural values. Fixed parameters stay out of every derivative."""
        pieces = zip(parameters_of(self.task), split_slots(self.task, values), strict=True)
        chosen = [x if on else p.value for (p, x), on in zip(pieces, self.varies, strict=True)]
        return with_values(self.task, chosen)

    def constrain(self, coordinates: Float[Array, " slot"]) -> tuple[Array, Array]:
        """Each slot's natural value and log prior density."""
        pieces = zip(parameters_of(self.task), split_slots(self.task, coordinates), strict=True)
        pairs = [
            p.constrain(u) if on else (p.value, jnp.zeros_like(u))
            for (p, u), on in zip(pieces, self.varies, strict=True)
        ]
        values, log_prior = (jnp.concatenate([jnp.ravel(x[i]) for x in pairs]) for i in (0, 1))
        return values, log_prior

    def natural(self, coordinates: Float[Array, " slot"]) -> tuple[Array, Array]:
        """Each slot's natural value, and its slope in its coordinate."""
        return jax.jvp(
            lambda u: self.constrain(u)[0], (coordinates,), (jnp.ones_like(coordinates),)
        )

    def curves(self, coordinates: Float[Array, " slot"]) -> Curves:
        return self.at(self.constrain(coordinates)[0]).curves()

    @property
    def steps(self) -> Float[Array, " slot"]:
        parameters = parameters_of(self.task)
        return jnp.concatenate([jnp.ravel(p.step * jnp.ones_like(p.value)) for p in parameters])

    def unconstrain(self, values: Float[Array, " slot"]) -> Float[Array, " slot"]:
        pieces = zip(parameters_of(self.task), split_slots(self.task, values), strict=True)
        return jnp.concatenate([jnp.where(p.free, p.coordinate(x), 0).ravel() for p, x in pieces])

    def respond(self, values: Float[Array, " slot"], features: Any) -> tuple[Responses, Array]:
        responses, status = self.at(values).respond(features)
        return responses, jnp.asarray(status, jnp.int32)

    def pointwise(
        self, values: Float[Array, " slot"], features: Any, response: Float[Array, " trial"]
    ) -> tuple[Float[Array, " trial"], Int[Array, " trial"]]:
        """Each trial's log-likelihood, which is -inf where a solve failed, and its status."""
        responses, status = self.respond(values, features)
        status = jnp.broadcast_to(status, response.shape)
        return jnp.where(status == 0, responses.log_prob(response), -jnp.inf), status

    def by_block(
        self, coordinates: Float[Array, "block slot"], features: Any, response: Array
    ) -> Float[Array, "block trial"]:
        """Each trial's log-likelihood, with each block at coordinates of its own."""

        def one(block: tuple[Array, Any, Array]) -> Array:
            return self.pointwise(self.constrain(block[0])[0], *block[1:])[0]

        return map_blocks(one, (coordinates, features, response), response.shape[1], self.task)


class Objective(eqx.Module):
    """The blocks of one fit. `position` maps their slots into the vector being fitted.

    A level's log prior is shared out among the slots that use it, by `prior_share`.
    """

    features: Any
    response: Float[Array, "block trial"]
    weights: Float[Array, "block trial"]
    position: Int[Array, "block slot"]
    prior_share: Float[Array, "block slot"]
    reach: Float[Array, "#position"]

    def value_and_grad(
        self, density: Density, point: Float[Array, " position"]
    ) -> tuple[Float[Array, ""], Float[Array, " position"], Float[Array, " block"]]:
        """The negative log density, its gradient, and each block's log-likelihood."""

        def loss(coordinates: Array, block: tuple[Any, ...]) -> tuple[Array, Array]:
            features, response, weights, prior_share = block
            values, log_prior = density.constrain(coordinates)
            pointwise, _ = density.pointwise(values, features, response)
            log_likelihood = weighted_sum(weights, pointwise)
            return -log_likelihood - weighted_sum(prior_share, log_prior), log_likelihood

        # Differentiating block by block keeps no block's intermediate values for later.
        (losses, log_likelihoods), gradients = map_blocks(
            lambda each: jax.value_and_grad(loss, has_aux=True)(*each),
            (point[self.position], (self.features, self.response, self.weights, self.prior_share)),
            self.response.shape[1],
            density.task,
        )
        cost, pull = leash(point, self.reach)
        return losses.sum() + cost.sum(), pull.at[self.position].add(gradients), log_likelihoods


def leash(point: Any, reach: Any) -> tuple[Any, Any]:
    """A cost on coordinates beyond their reach, and its slope. Works on NumPy and JAX arrays.

    Where the likelihood has gone flat, nothing else would stop a fit before its numbers overflow.
    The pull never exceeds `PULL`, so data that tell anything there hardly feel it.
    """
    excess = point - point.clip(-reach, reach)
    length = (1 + excess**2) ** 0.5
    return PULL * (length - 1), PULL * excess / length


def weighted_sum(weights: Array, values: Array) -> Array:
    return jnp.sum(jnp.where(weights > 0, weights * values, 0))
