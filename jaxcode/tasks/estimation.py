"""Reproducing or naming a stimulus, with an exact observer."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from jaxcode.data.trials import Trials
from jaxcode.observers.curves import observer_curves
from jaxcode.observers.exact import Observer
from jaxcode.observers.spaces import TURN, Circle
from jaxcode.parameters import Parameter, value_of
from jaxcode.tasks.estimates import Estimates, Readout
from jaxcode.tasks.task import AbstractTask, Batching, Curves


class Estimation(AbstractTask):
    """`motor_noise` is in the stimulus's unit, or on a log scale in that of its logarithm."""

    observer: Observer
    motor_noise: Parameter
    lapse: Parameter | None = None
    readout: Readout = eqx.field(static=True, default=Readout())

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
        return Estimates(space, code, mixture, value_of(self.lapse), self.readout), status

    def curves(self) -> Curves:
        return observer_curves(self.observer)
