"""A task as a function of its entries, on one block of trials."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxcode.effects.entries import Effect
from jaxcode.execution.devices import place
from jaxcode.parameters import Parameter, parameters_of, with_values
from jaxcode.tasks.task import AbstractTask, Batching, Curves, Responses

Entries = Float[Array, " entry"]
Designs = Sequence[Float[Array | np.ndarray, "*trial column"]]
"""For each effect, a row that a block's trials share, or one for each trial."""


class Inputs(NamedTuple):
    """What a task's `prepare` made of a block's trials, and their rows of the designs.

    `history` has the arrays of their sequence, and their steps in it.
    """

    features: PyTree
    designs: Designs
    history: PyTree = None


class LinkedEffect(eqx.Module):
    parameter: int = eqx.field(static=True)
    targets: Bool[np.ndarray, "*element"]
    is_level: Bool[np.ndarray, " column"]
    scaling: Float[np.ndarray, "column column"]

    def constrain(
        self, p: Parameter, coordinates: Float[Array, "column *element"]
    ) -> tuple[Array, Array]:
        """A level has the parameter's own prior, and a slope a standard normal one."""
        is_level = self.is_level.reshape(-1, *[1] * self.targets.ndim)
        log_level = p.constrain(jnp.where(is_level, coordinates, 0))[1]
        log_prior = jnp.where(is_level, log_level, jax.scipy.stats.norm.logpdf(coordinates))
        standard = jnp.where(is_level & self.targets, p.raw(0.0), 0) + p.step * coordinates
        return jnp.tensordot(self.scaling, standard, 1), log_prior


class LinkedTask(eqx.Module):
    """`trial_by_trial`, the task responds to each trial alone, with that trial's own values."""

    task: AbstractTask
    effects: tuple[LinkedEffect, ...]
    varies: tuple[bool, ...] = eqx.field(static=True)
    batching: Batching = eqx.field(static=True)
    trial_by_trial: bool = eqx.field(static=True)

    def __init__(
        self,
        task: AbstractTask,
        effects: Sequence[Effect],
        batching: Batching,
        trial_by_trial: bool = False,
    ):
        linked = [
            LinkedEffect(number, targets, predictor.design.is_level, predictor.design.scaling)
            for number, targets, predictor, _ in effects
        ]
        self.task, self.effects = place((task, tuple(linked)))
        # A parameter that formulas replace whole needs no derivative of its plain value.
        left = [np.array(p.free) for p in parameters_of(task)]
        for effect in effects:
            left[effect.parameter] &= ~effect.targets
        self.varies = tuple(
            p.varies if (own == p.free).all() else bool(own.any())
            for p, own in zip(parameters_of(task), left, strict=True)
        )
        self.batching, self.trial_by_trial = batching, trial_by_trial

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        plain = [np.shape(p.value) for p in parameters_of(self.task)]
        return plain + [(len(effect.is_level), *effect.targets.shape) for effect in self.effects]

    def _split(self, entries: Entries) -> tuple[list[Array], list[Array]]:
        """In the shapes of the parameters, and of the effects' coefficients."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        parts = list(map(jnp.reshape, jnp.split(entries, ends[:-1]), self._shapes))
        return parts[: len(self.varies)], parts[len(self.varies) :]

    @property
    def moving(self) -> Int[np.ndarray, " entry"]:
        """The entries that derivatives are taken in."""
        sizes = [np.prod(shape, dtype=int) for shape in self._shapes]
        return np.flatnonzero(np.repeat([*self.varies, *[True] * len(self.effects)], sizes))

    def constrain(self, coordinates: Entries) -> tuple[Entries, Entries]:
        """Each entry's estimate and log prior density."""
        parameters, (plain, others) = parameters_of(self.task), self._split(coordinates)
        pairs = [
            p.constrain(u) if varies else (p.value, jnp.zeros_like(u))
            for p, u, varies in zip(parameters, plain, self.varies, strict=True)
        ]
        pairs += [
            e.constrain(parameters[e.parameter], u)
            for e, u in zip(self.effects, others, strict=True)
        ]
        estimates, log_prior = (jnp.concatenate([jnp.ravel(x[i]) for x in pairs]) for i in (0, 1))
        return estimates, log_prior

    def at(self, estimates: Entries, designs: Designs) -> AbstractTask:
        """The task with its values. Fixed parameters stay out of every derivative."""
        parameters, (plain, others) = parameters_of(self.task), self._split(estimates)
        values = [
            x if varies else p.value
            for p, x, varies in zip(parameters, plain, self.varies, strict=True)
        ]
        for effect, design, coefficients in zip(self.effects, designs, others, strict=True):
            linked = jnp.where(effect.targets, jnp.tensordot(design, coefficients, 1), 0)
            value = parameters[effect.parameter].transform(linked)
            values[effect.parameter] = jnp.where(effect.targets, value, values[effect.parameter])
        return with_values(self.task, values)

    def curves(self, estimates: Entries, designs: Designs) -> Curves:
        return self.at(estimates, designs).curves()

    def apply[Read](
        self,
        function: Callable[[AbstractTask, PyTree, Array], Read],
        estimates: Entries,
        inputs: Inputs,
        given: Float[Array, "trial ..."],
    ) -> Read:
        """`function(task, features, given)`, whose arrays have a row for each trial."""

        def applied(inputs: Inputs, given: Array) -> Read:
            features, designs, history = inputs
            if history:
                features = {**features, **history[0], "step": jnp.atleast_1d(history[1])}
            return function(self.at(estimates, designs), features, given)

        if not self.trial_by_trial:
            return applied(inputs, given)
        designs: PyTree = [0 if design.ndim > 1 else None for design in inputs.designs]
        axes = Inputs(0, designs, inputs.history and (None, 0))
        return jax.tree.map(lambda x: x[:, 0], jax.vmap(applied, (axes, 0))(inputs, given[:, None]))

    def read[Read](
        self,
        read: Callable[[Responses, Array], Read],
        estimates: Entries,
        inputs: Inputs,
        given: Float[Array, "trial ..."],
    ) -> tuple[Read, Int[Array, " trial"]]:
        """`read(distribution, given)`, and each trial's status."""

        def respond(task: AbstractTask, features: PyTree, given: Array) -> tuple[Read, Array]:
            responses, status = task.respond(features)
            return read(responses, given), jnp.broadcast_to(jnp.int32(status), len(given))

        return self.apply(respond, estimates, inputs, given)

    def pointwise(
        self, estimates: Entries, inputs: Inputs, response: Float[Array, "trial *part"]
    ) -> tuple[Float[Array, " trial"], Int[Array, " trial"]]:
        """Each trial's log-likelihood, which is -inf where a solve failed, and its status."""
        log_prob, status = self.read(log_likelihood, estimates, inputs, response)
        return jnp.where(status == 0, log_prob, -jnp.inf), status


def log_likelihood(responses: Responses, response: Array) -> Float[Array, " trial"]:
    """Parts of a response that each have a distribution of their own are independent."""
    return responses.log_prob(response).reshape(len(response), -1).sum(1)
