"""A prior that follows the stimuli of earlier trials."""

import abc
from collections.abc import Callable, Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, Int, PyTree

from jaxcode.errors import InputError, pick
from jaxcode.observers.spaces import AbstractSpace, Values
from jaxcode.parameters import Limit, Parameter, positive

Density = Float[Array, " point"]
"""At fixed points of the space. Its mean over the space is 1."""
Densities = Float[Array, "step point"]
RUN, LAGS = 32, 30


class AbstractRule(eqx.Module):
    """How a prior is learned. Its state may be any arrays."""

    def begin(self, lasting: Density) -> PyTree:
        """The state before a sequence's first trial."""
        return lasting

    @abc.abstractmethod
    def update(self, state: PyTree, bump: Density) -> PyTree:
        """The state after a trial, whose stimuli made this bump."""

    @abc.abstractmethod
    def prior(self, state: PyTree, lasting: Density) -> Density: ...

    def priors(self, lasting: Density, bumps: Densities) -> Densities:
        """The one that each trial is met with."""

        def step(state: PyTree, bump: Density) -> tuple[PyTree, Density]:
            return self.update(state, bump), self.prior(state, lasting)

        return jax.lax.scan(step, self.begin(lasting), bumps)[1]

    def weights_by_lag(self) -> Float[Array, " lag"]:
        """How much the prior rises with each earlier bump, where all are flat."""
        slopes = jax.grad(lambda bumps: self.priors(jnp.ones(LAGS), bumps)[-1, 0])
        return slopes(jnp.ones((4 * LAGS, LAGS)))[-2 : -2 - LAGS : -1, 0]


class Forgetting(AbstractRule):
    """Recent stimuli have this `weight` in all, and each fades by 1/e over `memory` trials."""

    weight: Parameter
    memory: Parameter

    def update(self, state: Density, bump: Density) -> Density:
        return state + jnp.expm1(-1 / self.memory.value) * (state - bump)

    def prior(self, state: Density, lasting: Density) -> Density:
        return (1 - self.weight.value) * lasting + self.weight.value * state

    def priors(self, lasting: Density, bumps: Densities) -> Densities:
        """The rule is linear, so a whole run of trials is one matrix product."""
        rate, lags = 1 / self.memory.value, np.arange(RUN + 1)[:, None] - 1 - np.arange(RUN)
        shares = jnp.where(lags < 0, 0, -jnp.expm1(-rate) * jnp.exp(-rate * lags.clip(0)))
        runs = jnp.pad(bumps, ((0, -len(bumps) % RUN), (0, 0))).reshape(-1, RUN, len(lasting))
        kept = jnp.exp(-rate * np.arange(RUN + 1))
        _, first = jax.lax.scan(lambda x, new: (kept[-1] * x + new, x), lasting, shares[-1] @ runs)
        recent = kept[:-1, None] * first[:, None] + shares[:-1] @ runs
        return self.prior(recent.reshape(-1, len(lasting))[: len(bumps)], lasting)


class Seen(NamedTuple):
    """A sequence's stimuli, their `shares` in each step's bump, and the steps of some trials."""

    stimuli: Float[Array, "item step"]
    shares: Float[Array, "item step"]
    steps: Int[Array, " trial"]


class Learned(NamedTuple):
    """The priors of a decoder and of an encoder, or None for the lasting one."""

    decoder: Float[Array, "*trial cell"] | None = None
    encoder: Float[Array, "*trial 2 half"] | None = None


class Learning(eqx.Module):
    """`width` is a bump's sd on the space's scale."""

    width: Parameter
    decoder: AbstractRule | None
    encoder: AbstractRule | None

    def priors(
        self,
        rule: AbstractRule,
        space: AbstractSpace,
        seen: Seen,
        points: Values,
        weights: Values,
        log_lasting: Values,
    ) -> Float[Array, "trial ..."]:
        """At points of the unit coordinate, whose `weights` make a sum an integral."""
        variance = (self.width.value / space.length) ** 2 + (0.1 / points.size) ** 2
        flat, floor = points.ravel(), jnp.finfo(points.dtype).tiny ** 0.25
        centres = space.features(space.to_unit(seen.stimuli))
        bumps = jnp.exp(jnp.tensordot(centres, space.kernel(flat, variance), (0, 0))) + floor
        bumps = jnp.sum((seen.shares / (bumps @ weights.ravel()))[..., None] * bumps, axis=0)
        lasting = jax.nn.softmax(log_lasting.ravel())
        priors = rule.priors(lasting / (lasting @ weights.ravel()), bumps)[seen.steps]
        return priors.reshape(-1, *points.shape) + floor

    def curves(self) -> dict[str, tuple[Values, Values]]:
        rules = {"decoder": self.decoder, "encoder": self.encoder}
        return {
            f"weight|{name}": (1.0 + jnp.arange(LAGS), rule.weights_by_lag())
            for name, rule in rules.items()
            if rule is not None
        }


def named_learning(
    name: str | AbstractRule | Mapping[str, AbstractRule], space: AbstractSpace
) -> Learning:
    """A rule alone is the decoder's. A mapping has one for 'decoder', 'encoder' or both."""

    def forgetting(weight: str, memory: str, trials: float) -> AbstractRule:
        endless = Limit("the recent prior never moves", 7.0)
        return Forgetting(
            Parameter(weight, 0.3, dist.Beta(1.2, 2.0), split_by_default=False),
            positive(memory, trials, 1.25, split_by_default=False, limit=endless),
        )

    decoder = {"decoder": forgetting("learning_weight", "memory", 4.0)}
    encoder = {"encoder": forgetting("adaptation_weight", "adaptation_memory", 8.0)}
    choices: dict[str, Callable[[], Mapping[str, AbstractRule]]] = {
        "decoder": lambda: decoder,
        "encoder": lambda: encoder,
        "both": lambda: decoder | encoder,
    }
    rules = pick("learning", {"decoder": name} if isinstance(name, AbstractRule) else name, choices)
    if not (isinstance(rules, Mapping) and rules and set(rules) <= {"decoder", "encoder"}):
        raise InputError("Learning is 'decoder', 'encoder' or 'both', or rules under those names.")
    flat = Limit("a bump is flat", 4.0)
    width = positive("learning_width", space.length / 10, 0.75, split_by_default=False, limit=flat)
    return Learning(width, rules.get("decoder"), rules.get("encoder"))
