"""The distribution of a trial's answer and its time, with lapses and a deadline."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcode.data.timing import NO_ANSWER, Timing
from jaxcode.diffusion.clocks import Times
from jaxcode.diffusion.passage import OVER, SIDES, Passage, Scalar, Stops
from jaxcode.numerics.mixtures import log_sum, with_lapse
from jaxcode.numerics.normal import fast_log

ByTrial = Float[Array, " trial"]
Pairs = Float[Array, "trial 2"]
"""1 for the first answer, 0 for the second or `NO_ANSWER`; and the time."""
INSTANT = 1e-4
"""In seconds."""
CELLS = 192
"""Even in the log of the time, from which means and draws come."""


@dataclasses.dataclass(frozen=True)
class TimedChoices:
    """The non-decision time is uniform over its range, from `non_decision` upward."""

    passage: Passage
    timing: Timing
    drift: ByTrial
    drift_sd: Scalar | None
    non_decision: Scalar
    non_decision_range: Scalar | None
    lapse: Scalar | None

    def _under_drift(self, stops: Stops) -> Times:
        return stops.under(self.drift, self.drift_sd)

    def _positive(self, time: Times) -> Times:
        """A time below an instant only nears 0, so that a fit with no lapses can find its way."""
        instant = INSTANT * self.timing.second
        return jnp.where(time > instant, time, instant**2 / (instant + jnp.abs(instant - time)))

    def _window(self, time: Times, count: int) -> tuple[Times, Times]:
        """The decision times that could end in a response at this time, and their log weights."""
        latest = jnp.atleast_1d(self._positive(time - self.non_decision))[None]
        if self.non_decision_range is None:
            return latest, jnp.zeros((1, 1))
        nodes, weights = (x[:, None] for x in np.polynomial.legendre.leggauss(count))
        share = latest / jnp.maximum(self.non_decision_range, latest)
        times = latest - share * self.non_decision_range * (nodes + 1) / 2
        return times, fast_log(share) + np.log(weights / 2)

    def _log_density(self, first: ByTrial, time: ByTrial) -> ByTrial:
        times, log_weights = self._window(time, self.passage.grid // 8)
        terms = self._under_drift(self.passage.at(times, jnp.where(first == 1, 1.0, -1.0)))
        too_early = jax.nn.relu(self.non_decision - time) / (INSTANT**2 * self.timing.second)
        return (log_sum(terms + log_weights) if len(terms) > 1 else terms[0]) - too_early

    def _log_missed(self, deadline: float) -> ByTrial:
        times, log_weights = self._window(jnp.asarray(deadline), self.passage.grid // 16)
        terms = self._under_drift(self.passage.after(times[:, None, None]))
        terms += log_weights[:, None, None]
        log_prob = log_sum(terms.reshape(-1, len(self.drift)))
        if self.non_decision_range is not None:
            # The longest non-decision times may leave no time to decide at all.
            excess = jax.nn.relu(self.non_decision + self.non_decision_range - deadline)
            share = excess / jnp.maximum(self.non_decision_range, excess + 1e-30)
            log_prob = jnp.logaddexp(log_prob, jnp.log(share + 1e-300))
        return log_prob if self.lapse is None else log_prob + jnp.log1p(-self.lapse)

    def log_prob(self, response: Pairs) -> ByTrial:
        (first, time), (_, typical, deadline) = response.T, self.timing
        guess = (
            1 / (math.pi * (typical + time**2 / typical)) if deadline is None else 0.5 / deadline
        )
        answered = with_lapse(self._log_density(first, time), jnp.log(guess), self.lapse)
        if deadline is None:
            return answered
        return jnp.where(first == NO_ANSWER, self._log_missed(deadline), answered)

    @functools.cached_property
    def _cells(self) -> tuple[Float[Array, " cell+1"], Float[Array, "side cell trial"]]:
        """The logs of their edges, and of the probability that a decision ends in each."""
        passage, last = self.passage, self.passage.time_of(1.5 * OVER)
        if self.timing.deadline is not None:
            last = jnp.minimum(last, self._positive(self.timing.deadline - self.non_decision))
        first = jnp.minimum(passage.time_of(2e-3 * passage.nearness), last / 20)
        edges = jnp.linspace(jnp.log(first), jnp.log(last), CELLS + 1)
        middles = (edges[1:] + edges[:-1])[:, None] / 2
        densities = self._under_drift(passage.at(jnp.exp(middles), SIDES))
        return edges, densities + middles + jnp.log(edges[1] - edges[0])

    def _in_time(self, deadline: float, spread: Scalar) -> Float[Array, "cell 1"]:
        """The share of each cell's decisions that the non-decision time leaves in time."""
        left = jax.nn.relu(deadline - self.non_decision - jnp.exp(self._cells[0]))[:, None]
        integral = jnp.where(left < spread, left**2 / (2 * spread), left - spread / 2)
        return (jnp.diff(integral, axis=0) - 1e-30) / (jnp.diff(left, axis=0) - 1e-30)

    @property
    def mean(self) -> Pairs:
        """Of the trials that get an answer. The time is that of those that are no lapse."""
        (edges, log_probs), deadline = self._cells, self.timing.deadline
        time = jnp.exp((edges[1:] + edges[:-1])[:, None] / 2) + self.non_decision
        if (spread := self.non_decision_range) is not None:
            share = 1.0 if deadline is None else self._in_time(deadline, spread + 1e-9 * deadline)
            log_probs, time = log_probs + jnp.log(share), time + share * spread / 2
        top = jax.lax.stop_gradient(log_probs).max((0, 1))
        shares = jnp.exp(log_probs - top)
        total, lapse = shares.sum((0, 1)), 0.0 if self.lapse is None else self.lapse
        attended = (1 - lapse) * (1 if deadline is None else total * jnp.exp(top) + 1e-30)
        first = (attended * shares[0].sum(0) / total + lapse / 2) / (attended + lapse)
        return jnp.stack([first, jnp.sum(shares * time, (0, 1)) / total], axis=1)

    def sample(self, key: PRNGKeyArray) -> Pairs:
        """From the density itself, so no time step biases it."""
        (edges, log_probs), (_, typical, deadline) = self._cells, self.timing
        pick, within, delay, slip = jax.random.uniform(key, (4, len(self.drift)))
        log_probs = log_probs.reshape(2 * CELLS, -1)
        if deadline is not None:
            later = self._under_drift(self.passage.after(jnp.exp(edges[-1])))
            log_probs = jnp.vstack([log_probs, log_sum(later.reshape(-1, len(self.drift)))])
        below = jax.lax.cumsum(jax.nn.softmax(log_probs, axis=0))[:-1]
        side, cell = jnp.divmod(jnp.sum(below < pick, axis=0), CELLS)
        time = self.non_decision + jnp.exp(edges[cell] + within * (edges[1] - edges[0]))
        if self.non_decision_range is not None:
            time += delay * self.non_decision_range
        first = jnp.where(side == 0, 1.0, 0.0)
        if deadline is not None:
            late = (side > 1) | (time >= deadline)
            first, time = jnp.where(late, NO_ANSWER, first), jnp.where(late, deadline, time)
        if self.lapse is not None:
            guess = (
                typical * jnp.tan(math.pi / 2 * within) if deadline is None else deadline * within
            )
            first = jnp.where(slip < self.lapse, pick < 0.5, first)
            time = jnp.where(slip < self.lapse, guess, time)
        return jnp.stack([first, time], axis=1)
