"""Reproducing or naming a stimulus, with an exact observer."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.numerics.polynomials import Shares
from jaxcode.numerics.turns import TURN
from jaxcode.observers.curves import observer_curves
from jaxcode.observers.encoders import Code, EfficientEncoder, LinearEncoder
from jaxcode.observers.exact import Decoded, Mixture, Observer
from jaxcode.observers.learning import Learned
from jaxcode.observers.priors import UniformPrior
from jaxcode.observers.spaces import Circle, Interval
from jaxcode.parameters import Parameter, value_of
from jaxcode.tasks.each_trial import EachTrial, histories_of, seen_in
from jaxcode.tasks.estimates import Estimates, Readout
from jaxcode.tasks.latents import observer_latents
from jaxcode.tasks.task import AbstractTask, Batching, Curves, Histories, Responses

NODES = 6


class Estimation(AbstractTask):
    """`motor_noise` is in the stimulus's unit, or on a log scale in that of its logarithm."""

    observer: Observer
    motor_noise: Parameter
    lapse: Parameter | None = None
    readout: Readout = eqx.field(static=True, default=Readout())
    response_gain: Parameter | None = None
    response_shift: Parameter | None = None

    @property
    def shared_inputs(self) -> tuple[str, ...]:
        return self.observer.shared_inputs

    @property
    def trial_parameters(self) -> tuple[str, ...]:
        return self.observer.trial_parameters

    @property
    def batching(self) -> Batching:
        batching, nodes = Batching.tabulated(self.observer.encoding.grid), self.observer.nodes
        if self.observer.learning:
            cost = 6 if self.observer.shares_likelihood else self.observer.encoding.grid
            return batching._replace(overhead=32, alone=batching.alone // cost, cost=cost)
        if not nodes:
            return batching
        return batching._replace(
            largest_block=2048, overhead=batching.overhead * nodes // 2, cost=2
        )

    def interpolated(self, trials: Trials, options_differ: bool) -> Self | None:
        if self.observer.learning:
            return None
        return dataclasses.replace(self, observer=self.observer.interpolating(NODES))

    def check(self, trials: Trials) -> None:
        space, encoding = self.observer.space, self.observer.encoding
        flat = isinstance(encoding.encoder, LinearEncoder | EfficientEncoder)
        if trials.layout.errors and not (flat and isinstance(encoding.prior, UniformPrior)):
            raise InputError(
                "Errors alone cannot show a prior or an encoder. Use the model 'flat'."
            )
        ranges = {} if isinstance(space, Circle) else {"stimulus": (space.low, space.high)}
        trials.require("estimation", space.high - space.low if not ranges else None, **ranges)

    def inputs_of(self, trials: Trials) -> Mapping[str, np.ndarray]:
        time = self.observer.exposures(trials.inputs["time"])
        return {**trials.inputs, "time": time, "context": self.observer.contexts(trials)}

    def refined(self) -> Self:
        return dataclasses.replace(self, observer=self.observer.refined())

    def coarsened(self) -> Self | None:
        readout = dataclasses.replace(self.readout, binning="variance")
        if isinstance(self.observer.space, Circle):
            return dataclasses.replace(self, observer=self.observer.refined(0.75), readout=readout)
        # With fewer cells, a chain would stick wherever one subject's precision is very high.
        # Noise in the stimulus takes measurements beyond those of the stimuli shown.
        follows = self.observer.encoding.stimulus_noise is None
        observer = dataclasses.replace(self.observer, follows_stimuli=follows)
        return dataclasses.replace(self, observer=observer, readout=readout)

    def average(self, means: Iterable[np.ndarray]) -> Float[np.ndarray, " trial"]:
        if not isinstance(space := self.observer.space, Circle):
            return super().average(means)
        radius = space.length / TURN
        resultant = super().average(np.exp(1j * x / radius) for x in means)
        return space.low + (radius * np.angle(resultant) - space.low) % space.length

    def histories(self, trials: Trials) -> Histories | None:
        return self.observer.learning and histories_of(trials)

    def respond(self, features: Mapping[str, Any]) -> tuple[Responses, Array]:
        observer, stimulus = self.observer.in_context(features["context"][0]), features["stimulus"]
        if observer.learning:
            precision, status = observer.precision(features["time"][0])
            # One blur leaves the weights the same for all. A learned prior may be steeper.
            blur = observer.decode(precision).blur(self._motor_variance / 4)

            def one(trial: tuple[Learned, Array]) -> Estimates:
                decoded = observer.decode(precision, trial[0])
                return self._estimates(decoded.code, trial[1], self._mixture(decoded, blur))

            trials = (observer.learned(seen_in(features)), stimulus[:, None])
            return EachTrial(one, trials, 512 if observer.shares_likelihood else 16), status
        decoded, shares, status = observer.tables(features["time"], stimulus)
        if shares is None:
            return self._estimates(decoded.code, stimulus, self._mixture(decoded)), status
        mixtures = jax.vmap(self._mixture, out_axes=-2)(decoded)
        return self._estimates(observer.encoding.code(), stimulus, mixtures, shares), status

    @property
    def _motor_variance(self) -> Array:
        return (self.motor_noise.value / self.observer.space.length) ** 2 + 1e-12

    def _mixture(self, decoded: Decoded, blur: Array | None = None) -> Mixture:
        space = decoded.space
        if self.response_gain or self.response_shift:
            gain, shift = (value_of(p) for p in (self.response_gain, self.response_shift))
            centres = space.from_unit(decoded.estimates) * (1 if gain is None else gain)
            centres += 0 if shift is None else shift
            if isinstance(space, Interval) and space.log:
                centres = jnp.maximum(centres, space.low / 100)
            decoded = dataclasses.replace(decoded, estimates=space.to_unit(centres))
        return decoded.with_noise(self._motor_variance, blur)

    def _estimates(
        self, code: Code, stimulus: Array, mixture: Mixture, shares: Shares | None = None
    ) -> Estimates:
        features, lapse = code.features(stimulus), value_of(self.lapse)
        return Estimates(self.observer.space, features, mixture, shares, lapse, self.readout)

    def latents(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return observer_latents(self.observer, inputs, inputs["stimulus"], inputs["time"])

    def curves(self) -> Curves:
        return observer_curves(self.observer)
