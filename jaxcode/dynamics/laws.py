"""Precision laws. Each has one state a trial, which starts at 0 and is in units of precision."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxcode.dynamics.beliefs import ByTrial
from jaxcode.errors import pick
from jaxcode.parameters import Limit, Parameter, positive

Spread = Callable[[ByTrial, ByTrial], ByTrial]
"""The display's spread of values, at a precision and a time."""


class AbstractLaw(eqx.Module):
    start: eqx.AbstractVar[Parameter]

    @abc.abstractmethod
    def velocity(self, time: ByTrial, state: ByTrial, spread: Spread, initial: ByTrial) -> ByTrial:
        """d(state)/dt. `initial` is the spread at time 0."""

    def precision(self, time: ByTrial, state: ByTrial) -> ByTrial:
        return _not_negative(self.start.value + state)

    def initial_spread(self, spread: Spread, time: ByTrial) -> ByTrial:
        zero = jnp.zeros_like(time)
        return spread(self.precision(zero, zero), zero)

    def tracked_spread(self, state: ByTrial, initial: ByTrial) -> ByTrial | None:
        """The law's own running estimate of the spread, if it keeps one."""
        return None

    def singular(self, time: ByTrial, state: ByTrial, spread: Spread) -> Bool[Array, ""]:
        return jnp.array(False)


class AbstractExplicitLaw(AbstractLaw):
    """A law that ignores the display and has a closed form, so needs no solver."""

    @abc.abstractmethod
    def state(self, time: ByTrial) -> ByTrial: ...

    def velocity(self, time: ByTrial, state: ByTrial, spread: Spread, initial: ByTrial) -> ByTrial:
        return _slope(self.state, time)


class Constant(AbstractExplicitLaw):
    start: Parameter

    def state(self, time: ByTrial) -> ByTrial:
        return jnp.zeros_like(time)


class Linear(AbstractExplicitLaw):
    start: Parameter
    alpha: Parameter

    def state(self, time: ByTrial) -> ByTrial:
        return self.alpha.value * time


class Saturating(AbstractExplicitLaw):
    start: Parameter
    final: Parameter
    tau: Parameter

    def state(self, time: ByTrial) -> ByTrial:
        return (self.start.value - self.final.value) * jnp.expm1(-time / self.tau.value)


class Modulated(AbstractLaw):
    """dκ/dt = α + β·dv/dt, where v follows the spread with a lag τ.

    The state is (v - v(0))·√(1 + β²), which measures errors in v by what they do to κ.
    """

    start: Parameter
    alpha: Parameter
    beta: Parameter
    tau: Parameter

    @property
    def _gain(self) -> Array:
        return jnp.sqrt(1 + self.beta.value**2)

    def velocity(self, time: ByTrial, state: ByTrial, spread: Spread, initial: ByTrial) -> ByTrial:
        target = self._gain * (spread(self.precision(time, state), time) - initial)
        return (target - state) / self.tau.value

    def precision(self, time: ByTrial, state: ByTrial) -> ByTrial:
        modulation = self.beta.value / self._gain * state
        return _not_negative(self.start.value + self.alpha.value * time + modulation)

    def tracked_spread(self, state: ByTrial, initial: ByTrial) -> ByTrial:
        return initial + state / self._gain


class Instantaneous(AbstractLaw):
    """The printed equation, without the lag: dκ/dt = (α + β·∂V/∂t)/(1 - β·∂V/∂κ)."""

    start: Parameter
    alpha: Parameter
    beta: Parameter

    def _margin(self, time: ByTrial, state: ByTrial, spread: Spread) -> ByTrial:
        precision = self.precision(time, state)
        return 1 - self.beta.value * _slope(lambda k: spread(k, time), precision)

    def velocity(self, time: ByTrial, state: ByTrial, spread: Spread, initial: ByTrial) -> ByTrial:
        drift = _slope(lambda t: spread(self.precision(time, state), t), time)
        rate = self.alpha.value + self.beta.value * drift
        rate = jnp.where(self.start.value + state > 0, rate, _not_negative(rate))
        return rate / jnp.maximum(self._margin(time, state, spread), 1e-6)

    def singular(self, time: ByTrial, state: ByTrial, spread: Spread) -> Bool[Array, ""]:
        return jnp.any(self._margin(time, state, spread) < 2e-3)


def _slope(function: Callable[[ByTrial], ByTrial], x: ByTrial) -> ByTrial:
    return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def _not_negative(x: ByTrial) -> ByTrial:
    # Unlike `maximum`, this keeps the whole derivative at exactly 0, where every solve begins.
    return jnp.where(x >= 0, x, 0)


def _precision(name: str, typical: float, spread: float) -> Parameter:
    limit = Limit("there is next to no sensory noise", math.log(100))
    return positive(name, typical, spread, limit=limit)


def observer_law(name: Any, typical: float, times: Sequence[float]) -> AbstractLaw:
    """One exposure determines one parameter, so the others are then fixed."""
    timed, middle = len(times) > 1, float(np.mean(times)) or 1.0
    start = _precision("initial_precision", typical / 2, 2.0)
    start = start if timed else start.replace(value=0.0, free=False)
    choices: dict[str, Callable[[], AbstractLaw]] = {
        "constant": lambda: Constant(_precision("precision", typical, 2.0)),
        "linear": lambda: Linear(start, _precision("alpha", typical / (2 * middle), 2.0)),
        "saturating": lambda: Saturating(
            start,
            _precision("final_precision", 2 * typical, 2.0),
            positive("tau", middle, free=timed),
        ),
    }
    return pick("precision", name, choices)


def search_law(name: Any, times: Sequence[float], unit: float) -> AbstractLaw:
    timed = len(times) > 1
    start = _precision("initial_precision", 1.0, 1.5).replace(value=0.0, free=False)
    alpha, tau = _precision("alpha", 2 / unit, 1.5), positive("tau", unit, free=False)
    choices: dict[str, Callable[[], AbstractLaw]] = {
        "constant": lambda: Constant(_precision("precision", 4.0, 1.5)),
        "linear": lambda: Linear(start, alpha),
        "saturating": lambda: Saturating(
            start, _precision("final_precision", 8.0, 1.5), tau.replace(free=timed)
        ),
        "modulated": lambda: Modulated(start, alpha, positive("beta", 100.0, 1.5), tau),
        "printed": lambda: Instantaneous(start, alpha, positive("beta", 2.0, 1.5)),
    }
    return pick("precision", name, choices)
