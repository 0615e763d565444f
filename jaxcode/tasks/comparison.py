"""Comparing the means or the sums of two sets of items, with a small-noise observer."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcode.data.options import item_weights
from jaxcode.data.trials import Trials
from jaxcode.diffusion.part import Diffusion
from jaxcode.errors import InputError
from jaxcode.numerics import polynomials
from jaxcode.numerics.normal import inverse_sqrt
from jaxcode.numerics.status import Status
from jaxcode.observers.curves import THRESHOLD
from jaxcode.observers.small_noise import (
    AbstractNoise,
    PolynomialNoise,
    PolynomialTransform,
    standardise,
)
from jaxcode.parameters import Parameter, value_of
from jaxcode.tasks.choices import Binary, Probit
from jaxcode.tasks.task import CURVE_POINTS, AbstractTask, Curves, Responses


class Decision(eqx.Module):
    """How the evidence for the first option becomes a choice. A part that is None is off."""

    bias: Parameter | None = None
    noise: Parameter | None = None
    lapse: Parameter | None = None
    sums: bool = eqx.field(static=True, default=False)
    diffusion: Diffusion | None = None

    def choose(self, mean: Float[Array, " trial"], variance: Float[Array, " trial"]) -> Probit:
        if self.bias is not None:
            mean = mean + self.bias.value
        if self.noise is not None:
            variance = variance + self.noise.value**2
        return Probit(mean * inverse_sqrt(variance), lapse=value_of(self.lapse))

    def answer(self, choices: Probit | Binary) -> tuple[Responses, ArrayLike]:
        """With a diffusion, the choices' z is its drift."""
        return (choices, Status.SOLVED) if self.diffusion is None else self.diffusion(choices.z)

    def curves(self) -> Curves:
        return {} if self.diffusion is None else self.diffusion.curves(CURVE_POINTS)


class Comparison(AbstractTask):
    """m(x) = transform(x) + (1 - p)/2 · d(s²)/dx, which covers all six models.

    Those without the efficient-coding bias hold p at 1.
    """

    transform: PolynomialTransform
    noise: AbstractNoise
    p: Parameter
    decision: Decision

    @property
    def smooth(self) -> bool:
        return isinstance(self.noise, PolynomialNoise) and self.decision.diffusion is None

    def check(self, trials: Trials) -> None:
        if trials.layout.scale == "log":
            raise InputError(
                "The small-noise models work on a linear scale. Drop --scale log, or use the exact "
                "observer, --model bayesian."
            )
        trials.require("comparison", items=self.transform.range)

    def adapt(self, trials: Trials) -> Self:
        (stimuli, counts), side = trials.distinct, trials.inputs["side"]
        unbalanced = self.decision.sums and bool(side.sum(0).any())
        offset_matters = unbalanced or trials.layout.criterion is not None
        transform = self.transform.adapt(stimuli, counts, offset_matters)
        return dataclasses.replace(self, transform=transform, noise=self.noise.adapt(stimuli))

    def moments(self, x: Float[Array, "..."]) -> tuple[Array, Array]:
        """m(x) and s²(x)."""
        variance, slope = jax.jvp(self.noise.variance, (x,), (jnp.ones_like(x),))
        return self.transform(x) + (1 - self.p.value) / 2 * slope, variance

    def prepare(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        weights = item_weights(inputs["side"], self.decision.sums)
        if not isinstance(self.noise, PolynomialNoise):
            return {**inputs, "weights": weights}
        # m and s² are linear in their series, so the sums over items are done once, here.
        capacity = len(self.noise.basis)
        t = standardise(inputs["items"], self.transform.range)
        terms = jnp.stack(polynomials.chebyshev_terms(t, 2 * capacity - 1))
        return {
            "mean": (weights * terms[:-1]).sum(1),
            "variance": (weights**2 * terms).sum(1),
            "criterion": inputs["criterion"],
        }

    def respond(self, features: dict[str, Array]) -> tuple[Responses, ArrayLike]:
        return self.decision.answer(self._choices(features))

    def _choices(self, features: dict[str, Array]) -> Probit:
        if isinstance(self.noise, PolynomialNoise):
            low, high = self.transform.range
            square = polynomials.square(self.noise.series)
            bias = (1 - self.p.value) / (high - low) * polynomials.derivative(square)[:-1]
            series = bias + jnp.pad(self.transform.series, (0, len(bias) - len(self.noise.basis)))
            mean, variance = series @ features["mean"], square @ features["variance"]
        else:
            means, variances = self.moments(features["items"])
            mean = (features["weights"] * means).sum(0)
            variance = (features["weights"] ** 2 * variances).sum(0)
        return self.decision.choose(mean - features["criterion"], variance)

    def _seen(self, x: Float[Array, "..."]) -> tuple[Array, Array, Array]:
        """An estimate's mean and sd, and its Fisher information."""
        (mean, variance), (gain, _) = jax.jvp(self.moments, (x,), (jnp.ones_like(x),))
        return mean, jnp.sqrt(variance), gain**2 / variance

    def latents(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names, shown = (
            ("expected_estimate", "estimate_sd", "fisher_information"),
            inputs["side"] != 0,
        )
        values = (jnp.where(shown, x, jnp.nan) for x in self._seen(inputs["items"]))
        return dict(zip(names, values, strict=True), drift=self._choices(self.prepare(inputs)).z)

    def curves(self) -> Curves:
        x = jnp.linspace(*self.transform.range, CURVE_POINTS)
        mean, sd, information = self._seen(x)
        curves = {"noise": sd, "bias": mean - x, "fisher information": information}
        curves["threshold"] = THRESHOLD * inverse_sqrt(information)
        return {name: (x, y) for name, y in curves.items()} | self.decision.curves()
