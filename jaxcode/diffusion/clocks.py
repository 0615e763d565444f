"""A clock is the precision gathered by a time, as a share of what the first second gathers."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxcode.data.timing import Timing
from jaxcode.dynamics.laws import AbstractLaw
from jaxcode.dynamics.solve import Dynamics
from jaxcode.errors import pick
from jaxcode.numerics.normal import above_zero, fast_log
from jaxcode.numerics.polynomials import between_nodes
from jaxcode.numerics.status import Status
from jaxcode.parameters import Limit, Parameter, positive

Times = Float[Array, "..."]
Readings = Callable[[Times], tuple[Times, Times]]
"""From times above 0 to the clock's readings, and the logs of its rates."""
NODES, EARLIEST = 256, 1e-4
"""A law is solved at this many times, from this share of the longest."""


class AbstractClock(eqx.Module):
    @abc.abstractmethod
    def readings(self, timing: Timing, endless: bool) -> tuple[Readings, ArrayLike]:
        """With a `Status`. An `endless` clock fails if it stops."""


class LinearClock(AbstractClock):
    def readings(self, timing: Timing, endless: bool) -> tuple[Readings, ArrayLike]:
        return lambda t: (t / timing.second, 0 * t - jnp.log(timing.second)), Status.SOLVED


class PowerClock(AbstractClock):
    power: Parameter

    def readings(self, timing: Timing, endless: bool) -> tuple[Readings, ArrayLike]:
        def read(t: Times) -> tuple[Times, Times]:
            log_time, power = fast_log(t / timing.second), self.power.value
            log_rate = jnp.log(power / timing.second) + (power - 1) * log_time
            return above_zero(jnp.exp(power * log_time)), log_rate

        return read, Status.SOLVED


class SaturatingClock(AbstractClock):
    tau: Parameter

    def readings(self, timing: Timing, endless: bool) -> tuple[Readings, ArrayLike]:
        tau = self.tau.value
        first = -jnp.expm1(-timing.second / tau)

        def read(t: Times) -> tuple[Times, Times]:
            return -jnp.expm1(-t / tau) / first, -t / tau - jnp.log(tau * first)

        return read, Status.SOLVED


class LawClock(AbstractClock):
    """Any precision law, solved once. Past the longest time that matters, it keeps its rate."""

    dynamics: Dynamics

    def readings(self, timing: Timing, endless: bool) -> tuple[Readings, ArrayLike]:
        longest = 20 * timing.typical if timing.deadline is None else timing.deadline
        times = longest * np.geomspace(EARLIEST, 1, NODES)
        gathered, rate, status = self.dynamics.growth(jnp.append(times, timing.second))
        falls = (gathered <= 0).any() | (rate * longest < -1e-4 * gathered).any()
        stops = endless & (rate[-2] * longest < 0.01 * gathered[-2])
        logs = fast_log(above_zero(jnp.stack([gathered, rate])))
        log_readings, log_rates = logs[:, :-1] - logs[0, -1]

        def read(t: Times) -> tuple[Times, Times]:
            within = jnp.clip(t, times[0], longest)
            place = (NODES - 1) * fast_log(within / times[0]) / -np.log(EARLIEST)
            reading, log_rate = (between_nodes(x, place) for x in (log_readings, log_rates))
            reading = jnp.exp(reading) * jnp.minimum(t / times[0], 1)
            return reading + jnp.exp(log_rate) * jax.nn.relu(t - longest), log_rate

        faults = [status, Status.CLOCK_FALLS, Status.CLOCK_STOPS]
        return read, jnp.select([status != 0, falls, stops], faults, Status.SOLVED)


def named_clock(name: str | AbstractLaw, second: float) -> AbstractClock:
    if isinstance(name, AbstractLaw):
        return LawClock(Dynamics(name, tolerance=1e-8))
    linear = Limit("the clock is linear", 6.0)
    choices: dict[str, Callable[[], AbstractClock]] = {
        "linear": LinearClock,
        "power": lambda: PowerClock(positive("clock_power", 1.0, 0.5, split_by_default=False)),
        "saturating": lambda: SaturatingClock(
            positive("clock_tau", second, split_by_default=False, limit=linear)
        ),
    }
    return pick("clock", name, choices)
