"""A bound model as a pytree, for derivatives of its outputs in its estimates."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jaxcode.execution.devices import place
from jaxcode.likelihood import programs
from jaxcode.likelihood.bound import BoundModel
from jaxcode.likelihood.linked import Designs, LinkedTask
from jaxcode.tasks.task import AbstractTask

Estimates = Float[Array, " coefficient"]


class Traced(eqx.Module):
    """`with_trials` it has `means`, and otherwise `by_cell`."""

    task: LinkedTask
    index: Int[Array, "cell entry"]
    base: Float[Array, " entry"]
    designs: Designs
    blocks: PyTree

    def __init__(self, bound: BoundModel, with_trials: bool):
        coefficients, blocks = bound.coefficients, bound.blocks if with_trials else None
        self.task = bound.linked if with_trials else bound.linked_alone
        self.index, self.base, self.designs, self.blocks = place(
            (
                coefficients.index,
                coefficients.base,
                coefficients.typical_designs(slice(None)),
                blocks and (blocks.cell, blocks.inputs, blocks.response, blocks.place[0]),
            )
        )

    def _entries(self, estimates: Estimates) -> Float[Array, "cell entry"]:
        return jnp.where(self.index >= 0, estimates[self.index], self.base)

    def by_cell(self, function: Callable[[AbstractTask], Array], estimates: Estimates) -> Array:
        """A function of the task, in each cell."""
        entries = self._entries(estimates)
        return jax.vmap(lambda *cell: function(self.task.at(*cell)))(entries, self.designs)

    def means(self, estimates: Estimates) -> Float[Array, "trial part"]:
        """Each trial's mean response, which is NaN where a solve failed."""
        cell, inputs, response, place = self.blocks
        means, status = programs.read(
            programs.mean, self.task, self._entries(estimates)[cell], inputs, response
        )
        return jnp.where(status.reshape(-1, 1) == 0, means.reshape(status.size, -1), jnp.nan)[place]
