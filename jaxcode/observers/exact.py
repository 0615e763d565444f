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
from jaxcode.numerics.normal import fast_log
from jaxcode.numerics.polynomials import Shares, interpolation
from jaxcode.observers.decoders import AbstractDecoder, MeanDecoder
from jaxcode.observers.encoders import Code, Encoding
from jaxcode.observers.learning import AbstractRule, Learned, Learning, Seen
from jaxcode.observers.priors import TablePrior
from jaxcode.observers.spaces import AbstractSpace, Values
from jaxcode.parameters import parameters_of

BLUR, NARROWEST = 0.75, 0.6
"""The widths, in grid steps, at which a sum of normal kernels is smooth, and nearly so."""
Nodes = Float[Array, " measurement"]
LASTING = Learned()


class Mixture(NamedTuple):
    """An estimate with noise added, as a mixture with one kernel for each measurement."""

    weighting: Float[Array, "feature measurement"]
    centres: Nodes
    variances: Nodes


class Decoded(eqx.Module):
    """The estimate, on the unit coordinate, at measurements that lie a `step` apart."""

    code: Code
    log_prior: Float[Array, " cell"]
    measurements: Nodes
    step: Float[Array, "*measurement"]
    estimates: Nodes
    variance: Float[Array, ""]

    @property
    def space(self) -> AbstractSpace:
        return self.code.cells.space

    def weighting(self, blur: ArrayLike = 0.0) -> Float[Array, "feature measurement"]:
        """Times a stimulus's features, the log probability of each measurement."""
        # A kernel narrower than the grid is widened, so that the weights always sum to one.
        variance = soft_maximum(self.variance - blur, (NARROWEST * self.step) ** 2) + blur
        kernel = self.space.kernel(self.measurements, variance, blur)
        if self.step.ndim:
            # On an uneven grid each measurement stands for its own step, and the sum is near one.
            total = -fast_log(self.step)
        else:
            total = jax.nn.logsumexp(self.space.features(jnp.array(0.5)) @ kernel)
        return self.code.weighting(kernel.at[0].add(-total))

    def weights(self, x: Values, weighting: Array | None = None) -> Float[Array, "... measurement"]:
        weighting = self.weighting() if weighting is None else weighting
        return jnp.exp(jnp.tensordot(self.code.features(x), weighting, (0, 0)))

    @property
    def _slopes(self) -> tuple[Nodes, Nodes]:
        """The estimate's first two derivatives in the measurement."""
        before, after = self.space.neighbours(self.estimates)
        return (before + after) / (2 * self.step), (after - before) / self.step**2

    def blur(self, variance: Array | float) -> Float[Array, ""]:
        """Noise narrower than the grid would leave spikes. So this much of the measurement's
        variance is moved into the kernels. That is exact where the estimate is linear over a step.
        """
        wanted = (BLUR * self.step) ** 2
        blur = wanted * jnp.exp(-variance / (jnp.max(wanted * self._slopes[0] ** 2) + 1e-30))
        return blur * (1 + (2 * blur / self.variance) ** 8) ** (-1 / 8)

    def with_noise(self, variance: Array | float, blur: Array | None = None) -> Mixture:
        (slope, bend), blur = self._slopes, self.blur(variance) if blur is None else blur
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
    One that `follows_stimuli` tabulates only what a block's stimuli need, which is quicker and
    nearly right. A `linear_loss` is of the stimulus itself, whatever the space's scale.
    """

    encoding: Encoding
    decoder: AbstractDecoder
    dynamics: Dynamics
    times: tuple[float, ...] = eqx.field(static=True, default=(1.0,))
    nodes: int = eqx.field(static=True, default=0)
    follows_stimuli: bool = eqx.field(static=True, default=False)
    linear_loss: bool = eqx.field(static=True, default=False)
    learning: Learning | None = None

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

    def tables(
        self, time: Float[Array, " trial"], stimuli: Float[Array, " trial"] | None = None
    ) -> tuple[Decoded, Shares | None, Int[Array, ""]]:
        """A block's one table, or else one for each node, with the trials' shares in them."""
        precision, status = self.precision(time if self.nodes else time[0])
        if not self.nodes:
            return self.decode(precision, stimuli=stimuli), None, status
        nodes, shares = interpolation(jnp.log(precision + 1e-9), self.nodes)
        # On one grid of measurements, a table changes slowly with the precision.
        decode = functools.partial(self.decode, least=jnp.exp(nodes[0]), stimuli=stimuli)
        return jax.vmap(decode)(jnp.exp(nodes)), shares, status

    def exposures(self, time: np.ndarray) -> np.ndarray:
        """Where time changes nothing, trials of all exposures share one table."""
        return np.ones_like(time) if isinstance(self.dynamics.law, Constant) else time

    def precision(self, time: ArrayLike) -> tuple[Values, Int[Array, ""]]:
        solution = self.dynamics.solve(jnp.ravel(jnp.asarray(time, float)))
        return solution.precision.reshape(jnp.shape(time)), solution.status

    def learned(self, seen: Seen) -> Learned:
        """Each trial's priors."""
        learning, cells = self.learning, self.encoding.cells

        def priors(rule: AbstractRule | None, points: Values, weights: Values) -> Values | None:
            log_lasting = self.encoding.log_prior(points)
            arguments = (self.space, seen, points, weights, log_lasting)
            return learning and rule and learning.priors(rule, *arguments)

        return Learned(
            priors(learning and learning.decoder, cells.centres, cells.weights / cells.size),
            priors(learning and learning.encoder, *cells.gauss_points),
        )

    @property
    def shares_likelihood(self) -> bool:
        """Whether trials under learned priors can do without a table each."""
        adapts = self.learning is not None and self.learning.encoder is not None
        return isinstance(self.decoder, MeanDecoder) and not adapts

    def decode(
        self,
        precision: ArrayLike,
        learned: Learned = LASTING,
        least: Array | None = None,
        stimuli: Array | None = None,
    ) -> Decoded:
        """Its measurements cover those at the `least` precision, by default this one."""
        encoding, space = self.encoding, self.space
        code, variance = (
            encoding.code(learned.encoder),
            space.variance(jnp.asarray(precision) + 1e-9),
        )
        widest = variance if least is None else space.variance(least)
        if self.follows_stimuli and stimuli is not None:
            measurements = code.measurements(stimuli, widest, encoding.grid // 2)
            step = jnp.add(*space.neighbours(measurements)) / 2
        else:
            measurements = space.measurements(widest, encoding.grid)
            step = measurements[1] - measurements[0]
        log_likelihood = code.at_cells(space.kernel(measurements, variance).at[0].set(0)).T
        cells, t = dataclasses.replace(code.cells, linear=self.linear_loss), code.cells.centres
        # A density on the loss's scale.
        log_prior = -jnp.log(space.stretch(space.from_unit(t))) if self.linear_loss else 0 * t
        if learned.decoder is None:
            log_prior += encoding.log_prior(t)
            positions = self.decoder.estimate(log_likelihood + log_prior, cells)
        else:
            positions = self.decoder.under(learned.decoder, log_likelihood + log_prior, cells)
            log_prior += fast_log(learned.decoder)
        return Decoded(code, log_prior, measurements, step, cells.to_unit(positions), variance)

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
