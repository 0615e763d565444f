"""Reproducing or naming a stimulus, with an exact observer."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from jaxcode.data.trials import Trials
from jaxcode.numerics.turns import TURN
from jaxcode.observers.curves import observer_curves
from jaxcode.observers.exact import Decoded, Mixture, Observer
from jaxcode.observers.spaces import Circle
from jaxcode.parameters import Parameter, value_of
from jaxcode.tasks.estimates import Estimates, Readout
from jaxcode.tasks.task import AbstractTask, Batching, Curves

NODES = 6


class Estimation(AbstractTask):
    """`motor_noise` is in the stimulus's unit, or on a log scale in that of its logarithm."""

    observer: Observer
    motor_noise: Parameter
    lapse: Parameter | None = None
    readout: Readout = eqx.field(static=True, default=Readout())

    @property
    def shared_inputs(self) -> tuple[str, ...]:
        return self.observer.shared_inputs

    @property
    def trial_parameters(self) -> tuple[str, ...]:
        return self.observer.trial_parameters

    @property
    def batching(self) -> Batching:
        batching, nodes = Batching.tabulated(self.observer.encoding.grid), self.observer.nodes
        if not nodes:
            return batching
        return batching._replace(
            largest_block=2048, overhead=batching.overhead * nodes // 2, cost=2
        )

    def interpolated(self, trials: Trials, options_differ: bool) -> Self:
        return dataclasses.replace(self, observer=self.observer.interpolating(NODES))

    def check(self, trials: Trials) -> None:
        space = self.observer.space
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
        if not self.readout.resolution or readout == self.readout:
            return None
        # With fewer cells, a chain would stick wherever one subject's precision is very high.
        observer = dataclasses.replace(self.observer, reach=4.0)
        return dataclasses.replace(self, observer=observer, readout=readout)

    def average(self, means: Iterable[np.ndarray]) -> Float[np.ndarray, " trial"]:
        if not isinstance(space := self.observer.space, Circle):
            return super().average(means)
        radius = space.length / TURN
        resultant = super().average(np.exp(1j * x / radius) for x in means)
        return space.low + (radius * np.angle(resultant) - space.low) % space.length

    def respond(self, features: Mapping[str, Any]) -> tuple[Estimates, Array]:
        observer, space = self.observer.in_context(features["context"][0]), self.observer.space
        decoded, shares, status = observer.tables(features["time"])

        def mixture(decoded: Decoded) -> Mixture:
            return decoded.with_noise((self.motor_noise.value / space.length) ** 2 + 1e-12)

        if shares is None:
            code, parts = decoded.code, mixture(decoded)
        else:
            code, parts = observer.encoding.code(), jax.vmap(mixture, out_axes=-2)(decoded)
        lapse = value_of(self.lapse)
        return Estimates(
            space, code(features["stimulus"]), parts, shares, lapse, self.readout
        ), status

    def curves(self) -> Curves:
        return observer_curves(self.observer)
