"""Reproducing or naming a stimulus, with an exact observer."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcode.data.trials import Trials
from jaxcode.numerics.mixtures import log_sum_exp, with_lapse
from jaxcode.observers.curves import observer_curves
from jaxcode.observers.decoders import midpoints
from jaxcode.observers.exact import Mixture, Observer
from jaxcode.observers.spaces import TURN, AbstractSpace, Circle, Interval
from jaxcode.parameters import Parameter, value_of
from jaxcode.tasks.task import AbstractTask, Batching, Curves

ByTrial = Float[Array, " trial"]


class Estimates(eqx.Module):
    """Densities are per unit of the stimulus. A rounded response gets its bin's mean density."""

    space: AbstractSpace
    code: ByTrial
    mixture: Mixture
    lapse: Float[Array, ""] | None
    resolution: float | None = eqx.field(static=True)

    def _log_density(self, response: ByTrial) -> ByTrial:
        space, (weighting, centres, variances) = self.space, self.mixture
        t = space.to_unit(response)
        features = jnp.concatenate([space.features(self.code), space.features(t)], axis=-1)
        kernels = jnp.concatenate([weighting, space.kernel(centres, variances)])
        inside = isinstance(space, Circle) | ((response >= space.low) & (response <= space.high))
        density = with_lapse(
            log_sum_exp(features, kernels), jnp.where(inside, 0, -1e30), self.lapse
        )
        return density - jnp.log(space.stretch(response))

    def log_prob(self, response: ByTrial) -> ByTrial:
        if self.resolution is None:
            return self._log_density(response)
        # More points on a finer grid put this quadrature under the grid's own check.
        nodes, weights = np.polynomial.legendre.leggauss(max(4, len(self.mixture.centres) // 32))
        densities = jax.lax.map(self._log_density, response + self.resolution / 2 * nodes[:, None])
        return jax.nn.logsumexp(densities + np.log(weights / 2)[:, None], axis=0)

    @property
    def _log_weights(self) -> Float[Array, "trial measurement"]:
        return self.space.features(self.code) @ self.mixture.weighting

    @property
    def mean(self) -> ByTrial:
        mean = self.space.mean_stimulus(jax.nn.softmax(self._log_weights), *self.mixture[1:])
        if self.lapse is None or isinstance(self.space, Circle):
            return mean
        return (1 - self.lapse) * mean + self.lapse * self.space.from_unit(midpoints(1024)).mean()

    def sample(self, key: PRNGKeyArray) -> ByTrial:
        first, second = jax.random.split(key)
        pick, slip, guess = jax.random.uniform(first, (3, len(self.code)))
        below = jnp.cumsum(jax.nn.softmax(self._log_weights), axis=1)[:, :-1]
        node = jnp.sum(below < pick[:, None], axis=1)
        t = self.space.draw(second, self.mixture.centres[node], self.mixture.variances[node])
        x = self.space.from_unit(
            t if self.lapse is None else jnp.where(slip < self.lapse, guess, t)
        )
        if self.resolution is None:
            return x
        rounded = jnp.round(x / self.resolution) * self.resolution
        positive = isinstance(self.space, Interval) and self.space.log
        return jnp.maximum(rounded, self.resolution) if positive else rounded


class Estimation(AbstractTask):
    """`motor_noise` is in the stimulus's unit, or on a log scale in that of its logarithm."""

    observer: Observer
    motor_noise: Parameter
    lapse: Parameter | None = None
    resolution: float | None = eqx.field(static=True, default=None)

    shared_inputs: ClassVar[tuple[str, ...]] = ("time", "context")

    @property
    def batching(self) -> Batching:
        return Batching.tabulated(self.observer.encoding.grid)

    def check(self, trials: Trials) -> None:
        space = self.observer.space
        ranges = {} if isinstance(space, Circle) else {"stimulus": (space.low, space.high)}
        trials.require("estimation", space.high - space.low if not ranges else None, **ranges)

    def inputs_of(self, trials: Trials) -> Mapping[str, np.ndarray]:
        time = self.observer.exposures(trials.inputs["time"])
        return {**trials.inputs, "time": time, "context": self.observer.contexts(trials)}

    def refined(self) -> Self:
        return dataclasses.replace(self, observer=self.observer.refined())

    def average(self, means: Iterable[np.ndarray]) -> Float[np.ndarray, " trial"]:
        if not isinstance(space := self.observer.space, Circle):
            return super().average(means)
        radius = space.length / TURN
        resultant = super().average(np.exp(1j * x / radius) for x in means)
        return space.low + (radius * np.angle(resultant) - space.low) % space.length

    def respond(self, features: Mapping[str, Any]) -> tuple[Estimates, Array]:
        observer, space = self.observer.in_context(features["context"][0]), self.observer.space
        precision, status = observer.precision(features["time"][0])
        decoded = observer.decode(precision)
        mixture = decoded.with_noise((self.motor_noise.value / space.length) ** 2 + 1e-12)
        code = decoded.code(features["stimulus"])
        return Estimates(space, code, mixture, value_of(self.lapse), self.resolution), status

    def curves(self) -> Curves:
        return observer_curves(self.observer)
