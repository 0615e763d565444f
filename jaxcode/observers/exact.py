"""The exact Bayesian observer. Its estimate depends only on the measurement, so is tabulated."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcode.data.trials import Trials
from jaxcode.dynamics.laws import Constant, Linear, Saturating
from jaxcode.dynamics.solve import Dynamics
from jaxcode.errors import listing
from jaxcode.numerics.polynomials import Shares, interpolation
from jaxcode.observers.decoders import AbstractDecoder
from jaxcode.observers.encoders import Code, Encoding
from jaxcode.observers.priors import TablePrior
from jaxcode.observers.spaces import AbstractSpace, Values
from jaxcode.parameters import parameters_of

BLUR, NARROWEST = 0.75, 0.6
"""The widths, in grid steps, at which a sum of normal kernels is smooth, and nearly so."""
Nodes = Float[Array, " measurement"]


class Mixture(NamedTuple):
    """An estimate with noise added, as a mixture with one kernel for each measurement."""

    weighting: Float[Array, "feature measurement"]
    centres: Nodes
    variances: Nodes


class Decoded(eqx.Module):
    """The estimate, on the unit coordinate, at each of an even grid of measurements."""

    code: Code
    log_prior: Float[Array, " cell"]
    measurements: Nodes
    estimates: Nodes
    variance: Float[Array, ""]

    @property
    def space(self) -> AbstractSpace:
        return self.code.cells.space

    @property
    def step(self) -> Array:
        return self.measurements[1] - self.measurements[0]

    def weighting(self, blur: ArrayLike = 0.0) -> Float[Array, "feature measurement"]:
        """Times a code's features, the log probability of each measurement."""
        # A kernel narrower than the grid is widened, so that the weights always sum to one.
        variance = soft_maximum(self.variance - blur, (NARROWEST * self.step) ** 2) + blur
        kernel = self.space.kernel(self.measurements, variance, blur)
        return kernel.at[0].add(-jax.nn.logsumexp(self.space.features(jnp.array(0.5)) @ kernel))

    def weights(self, x: Values, weighting: Array | None = None) -> Float[Array, "... measurement"]:
        weighting = self.weighting() if weighting is None else weighting
        return jnp.exp(jnp.tensordot(self.space.features(self.code(x)), weighting, (0, 0)))

    def with_noise(self, variance: Array | float) -> Mixture:
        """Noise narrower than the grid would leave spikes. So some of the measurement's variance
        is moved into the kernels, which is exact wherever the estimate is linear over a step.
        """
        before, after = self.space.neighbours(self.estimates)
        slope, bend = (before + after) / (2 * self.step), (after - before) / self.step**2
        wanted = (BLUR * self.step) ** 2
        blur = wanted * jnp.exp(-variance / (wanted * jnp.max(slope**2) + 1e-30))
        blur = blur * (1 + (2 * blur / self.variance) ** 8) ** (-1 / 8)
        centres, variances = self.estimates + bend * blur / 2, variance + slope**2 * blur
        return Mixture(self.weighting(blur), centres, variances)


@jax.custom_jvp
def soft_maximum(a: Array, b: Array | float) -> Array:
    """(a¹⁶ + b¹⁶)^(1/16). Four square roots are faster than one power."""
    larger = jnp.maximum(a, b)
    total = 1 + (jnp.minimum(a, b) / larger) ** 16
    return larger * jnp.sqrt(jnp.sqrt(jnp.sqrt(jnp.sqrt(total))))


soft_maximum.defjvps(
    lambda tangent, value, a, _: (a / value) ** 15 * tangent,
    lambda tangent, value, _, b: (b / value) ** 15 * tangent,
)


class Observer(eqx.Module):
    """Precision law, encoder and decoder. `times` are the exposures that curves are drawn for.

    With `nodes`, each trial has its own precision, and is interpolated between that many tables.
    Its measurements run for `reach` sds beyond the space.
    """

    encoding: Encoding
    decoder: AbstractDecoder
    dynamics: Dynamics
    times: tuple[float, ...] = eqx.field(static=True, default=(1.0,))
    nodes: int = eqx.field(static=True, default=0)
    reach: float = eqx.field(static=True, default=7.0)

    @property
    def space(self) -> AbstractSpace:
        return self.encoding.space

    def refined(self, factor: float = 2) -> Self:
        encoding = dataclasses.replace(self.encoding, grid=round(factor * self.encoding.grid))
        return dataclasses.replace(self, encoding=encoding)

    def interpolating(self, nodes: int) -> Self:
        """More nodes on a finer grid put the interpolation under the grid's own check."""
        doublings = max(0, int(np.log2(self.encoding.grid / 64)))
        return dataclasses.replace(self, nodes=nodes + 2 * doublings)

    @property
    def shared_inputs(self) -> tuple[str, ...]:
        return ("context",) if self.nodes else ("time", "context")

    @property
    def trial_parameters(self) -> tuple[str, ...]:
        elementwise = self.nodes and type(self.dynamics.law) in (Constant, Linear, Saturating)
        return tuple(p.name for p in parameters_of(self.dynamics.law)) if elementwise else ()

    def tables(self, time: Float[Array, " trial"]) -> tuple[Decoded, Shares | None, Int[Array, ""]]:
        """A block's one table, or else one for each node, with the trials' shares in them."""
        precision, status = self.precision(time if self.nodes else time[0])
        if not self.nodes:
            return self.decode(precision), None, status
        nodes, shares = interpolation(jnp.log(precision + 1e-9), self.nodes)
        # On one grid of measurements, a table changes slowly with the precision.
        decode = functools.partial(self.decode, least=jnp.exp(nodes[0]))
        return jax.vmap(decode)(jnp.exp(nodes)), shares, status

    def exposures(self, time: np.ndarray) -> np.ndarray:
        """Where time changes nothing, trials of all exposures share one table."""
        return np.ones_like(time) if isinstance(self.dynamics.law, Constant) else time

    def precision(self, time: ArrayLike) -> tuple[Values, Int[Array, ""]]:
        solution = self.dynamics.solve(jnp.ravel(jnp.asarray(time, float)))
        return solution.precision.reshape(jnp.shape(time)), solution.status

    def decode(
        self, precision: ArrayLike, flat_prior: bool = False, least: Array | None = None
    ) -> Decoded:
        """Its measurements cover those at the `least` precision, by default this one."""
        encoding, space = self.encoding, self.space
        code, variance = encoding.code(), space.variance(jnp.asarray(precision) + 1e-9)
        widest = variance if least is None else space.variance(least)
        measurements = space.measurements(widest, encoding.grid, self.reach)
        # The first feature is the same in every cell, so the prior can take its place.
        kernels = space.kernel(measurements, variance).at[0].set(1)
        log_prior = (jnp.zeros_like if flat_prior else encoding.log_prior)(code.cells.centres)
        log_posterior = kernels.T @ space.features(code.table[1::2]).at[0].set(log_prior)
        estimates = self.decoder.estimate(log_posterior, code.cells)
        return Decoded(code, log_prior, measurements, estimates, variance)

    def contexts(self, trials: Trials) -> Int[np.ndarray, " trial"]:
        """Each trial's row in a tabulated prior."""
        prior = self.encoding.prior
        if not isinstance(prior, TablePrior) or prior.column is None:
            return np.zeros(len(trials), int)
        column = trials.table.column(prior.column, "the prior's table")
        rows = pd.Index(prior.labels).get_indexer(trials.condition(column))
        trials.table.refuse(column, rows < 0, f"is none of the priors {listing(prior.labels)}")
        return rows

    def in_context(self, row: ArrayLike) -> Self:
        if not isinstance(prior := self.encoding.prior, TablePrior):
            return self
        return eqx.tree_at(lambda observer: observer.encoding.prior, self, prior.for_row(row))

    def in_each_context(self) -> Iterator[tuple[str, Self]]:
        labels = getattr(self.encoding.prior, "labels", [""])
        return ((label, self.in_context(row)) for row, label in enumerate(labels))
