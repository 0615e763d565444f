"""Looking for a target among items, and recording one item's value while that happens."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Float, Int

from jaxcode.data.search import answers_of
from jaxcode.data.trials import Trials
from jaxcode.dynamics.beliefs import Display
from jaxcode.dynamics.laws import AbstractExplicitLaw
from jaxcode.dynamics.solve import Dynamics
from jaxcode.errors import InputError
from jaxcode.numerics.turns import TURN
from jaxcode.observers.cells import midpoints
from jaxcode.observers.curves import POINTS, slope
from jaxcode.observers.encoders import Encoding
from jaxcode.parameters import Parameter, value_of
from jaxcode.tasks.choices import Binary, Categorical
from jaxcode.tasks.task import AbstractTask, Batching, Curves

GUIDE_TOLERANCE = 3e-4
EXAMPLE = (0.0, 0.05, 0.1, 0.9)
"""The similarities of the display whose trajectory is reported."""


class Searcher(eqx.Module):
    """From a trial's items to their values. An `encoding` warps circular stimuli."""

    dynamics: Dynamics
    encoding: Encoding | None = None
    duration: float = eqx.field(static=True, default=1.0)

    def refined(self) -> Self | None:
        if self.encoding is None:
            return None
        finer = dataclasses.replace(self.encoding, grid=2 * self.encoding.grid)
        return dataclasses.replace(self, encoding=finer)

    def check(self, trials: Trials, task: str) -> None:
        trials.require(task, self.encoding.space.length if self.encoding else trials.layout.period)

    def display(self, features: Mapping[str, Any]) -> Display:
        if self.encoding is None:
            return Display(features["similarity"], features["shown"])
        code = self.encoding.code()
        angle = TURN * (code(features["items"]) - code(features["target"]))
        return Display(jnp.cos(angle), features["shown"])

    def values(
        self, display: Display, time: Float[Array, " trial"]
    ) -> tuple[Float[Array, "item trial"], Float[Array, " trial"], Int[Array, ""]]:
        """Each item's expected value, the precision, and the solve's status."""
        if self.dynamics.beliefs is None:
            raise InputError("Searching needs dynamics with beliefs about the items.")
        precision, _, status = self.dynamics.solve(time, display)
        return self.dynamics.beliefs.values(display, precision, time), precision, status

    def curves(self) -> Curves:
        time = jnp.linspace(0, self.duration, 51)
        similarity = jnp.array(EXAMPLE)[:, None] + 0 * time
        values, precision, _ = self.values(Display(similarity, similarity > -2), time)
        curves = {
            f"value|similarity {s:g}": (time, v) for s, v in zip(EXAMPLE, values, strict=True)
        }
        if self.encoding is not None:
            t, space = midpoints(POINTS), self.encoding.space
            curves["encoder slope"] = space.from_unit(t), slope(self.encoding, t) / space.length
        return {"precision": (time, precision), **curves}


class AbstractSearching(AbstractTask):
    searcher: eqx.AbstractVar[Searcher]

    @property
    def batching(self) -> Batching:
        explicit = isinstance(self.searcher.dynamics.law, AbstractExplicitLaw)
        return Batching(2048, at_once=2560, overhead=128, cost=1 if explicit else 20, lengthy=True)

    def refined(self) -> Self | None:
        finer = self.searcher.refined()
        return finer and dataclasses.replace(self, searcher=finer)

    def coarsened(self) -> Self | None:
        dynamics = self.searcher.dynamics
        if isinstance(dynamics.law, AbstractExplicitLaw) or dynamics.tolerance >= GUIDE_TOLERANCE:
            return None
        loose = dataclasses.replace(dynamics, tolerance=GUIDE_TOLERANCE)
        return eqx.tree_at(lambda task: task.searcher.dynamics, self, loose)

    def latents(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        values, precision, _ = self.searcher.values(
            self.searcher.display(inputs), self._time(inputs)
        )
        return {"precision": precision, "value": jnp.where(inputs["shown"], values, jnp.nan)}

    def _time(self, inputs: Mapping[str, Array]) -> Float[Array, " trial"]:
        return inputs["time"]

    def curves(self) -> Curves:
        return self.searcher.curves()


class Search(AbstractSearching):
    """`answers` is 'item', 'item or absent', or 'present or absent'."""

    searcher: Searcher
    temperature: Parameter
    absent_value: Parameter | None = None
    lapse: Parameter | None = None
    answers: str = eqx.field(static=True, default="item")

    def check(self, trials: Trials) -> None:
        self.searcher.check(trials, "search")
        if (asked := answers_of(trials.layout)) != self.answers:
            raise InputError(f"The model answers '{self.answers}', but the trials ask '{asked}'.")

    def respond(self, features: Mapping[str, Any]) -> tuple[Binary | Categorical, Array]:
        shown, lapse = features["shown"], value_of(self.lapse)
        values, _, status = self.searcher.values(self.searcher.display(features), features["time"])
        scores = jnp.where(shown, values / self.temperature.value, -1e30)
        similarity = jnp.where(shown, features["similarity"], -2)
        best = similarity == similarity.max(0)
        if self.absent_value is None:
            return Categorical(jax.nn.log_softmax(scores, axis=0), shown, best, lapse), status
        absent = jnp.full_like(scores[:1], self.absent_value.value / self.temperature.value)
        if self.answers == "present or absent":
            present = jax.nn.logsumexp(scores, axis=0, keepdims=True)
            return Binary(
                jax.nn.log_softmax(jnp.vstack([absent, present]), axis=0), lapse=lapse
            ), status
        log_probs = jax.nn.log_softmax(jnp.vstack([scores, absent]), axis=0)
        always = jnp.ones_like(shown[:1])
        possible, best = jnp.vstack([shown, always]), jnp.vstack([best, ~always])
        return Categorical(log_probs, possible, best, lapse), status


class Trace(AbstractSearching):
    """A recording that follows one item's value, after a delay."""

    searcher: Searcher
    baseline: Parameter
    gain: Parameter
    delay: Parameter
    noise: Parameter

    def check(self, trials: Trials) -> None:
        self.searcher.check(trials, "trace")

    def _time(self, inputs: Mapping[str, Array]) -> Float[Array, " trial"]:
        return jnp.maximum(inputs["time"] - self.delay.value, 0)

    def respond(self, features: Mapping[str, Any]) -> tuple[Any, Array]:
        values, _, status = self.searcher.values(
            self.searcher.display(features), self._time(features)
        )
        value = jnp.where(features["recorded"], values, 0).sum(0)
        mean = self.baseline.value + self.gain.value * value
        return dist.Normal(mean, self.noise.value, validate_args=False), status
