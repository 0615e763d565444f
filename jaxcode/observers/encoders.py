"""How a stimulus becomes a code, F(x), which rises from 0 to 1 across the space."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcode.errors import InputError, pick
from jaxcode.numerics.normal import above_zero, fast_log
from jaxcode.observers.cells import Cells, Crowding
from jaxcode.observers.priors import AbstractPrior, SmoothCurve, named_prior
from jaxcode.observers.spaces import AbstractSpace, Circle, Values
from jaxcode.parameters import Limit, Parameter, positive

MOST_GRID = 4096


class AbstractEncoder(eqx.Module):
    @abc.abstractmethod
    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        """log dF/dx, up to a constant."""


class EfficientEncoder(AbstractEncoder):
    """The slope is the prior to the power 1/(p + 1), both taken on the space's scale."""

    p: Parameter

    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        stretch = jnp.log(space.stretch(x))
        return (prior.log_density(x, space) + stretch) / (self.p.value + 1) - stretch


class LinearEncoder(AbstractEncoder):
    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        return jnp.zeros_like(x)


class LogEncoder(AbstractEncoder):
    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        return -jnp.log(x)


class FreeEncoder(AbstractEncoder):
    curve: SmoothCurve

    def log_slope(self, x: Values, space: AbstractSpace, prior: AbstractPrior) -> Values:
        return self.curve(x, space)


class Code(eqx.Module):
    """F at the edges and midpoints of a grid's cells, and the log of what it was divided by."""

    cells: Cells
    positions: Float[Array, " 2*grid+1"]
    table: Float[Array, " 2*grid+1"]
    bends: Float[Array, " 2*grid"]
    log_total: Float[Array, ""]
    scatter: Float[Array, "cell perturbed"] | None = None
    """With stimulus noise, the probability that a stimulus in one cell is encoded from another."""

    def features(self, x: Values) -> Float[Array, "feature ..."]:
        """Of stimuli. The first is 1."""
        if self.scatter is None:
            return self.cells.space.features(self(x))
        shares = self.cells.shares(self.cells.space.to_unit(x))
        return jnp.concatenate([jnp.ones_like(shares[:1]), shares])

    def at_cells(self, kernel: Float[Array, "feature node"]) -> Float[Array, "cell node"]:
        """A kernel's log densities, for a stimulus at each centre."""
        logs = self.cells.space.features(self.table[1::2]).T @ kernel
        if self.scatter is None:
            return logs
        top = jax.lax.stop_gradient(logs).max(0)
        return top + fast_log(above_zero(self.scatter @ jnp.exp(logs - top)))

    def weighting(self, kernel: Float[Array, "feature node"]) -> Float[Array, "feature node"]:
        """Times `features`, the kernel's log densities for any stimulus."""
        return kernel if self.scatter is None else jnp.pad(self.at_cells(kernel), ((1, 0), (0, 0)))

    def measurements(
        self, stimuli: Float[Array, " trial"], variance: Float[Array, ""], count: int
    ) -> Float[Array, " count"]:
        """A grid over those that stimuli on an interval can give.

        It is as even in the stimulus as the noise allows. One that is even in the code would be
        sparse just where the code is flat, and the noise matters most.
        """
        space, share = self.cells.space, np.linspace(0, 1, count)
        low, high = space.to_unit(stimuli.min()), space.to_unit(stimuli.max())
        codes = self(space.from_unit(low + (high - low) * share))
        # Beyond each end lie four sds, and two steps for a kernel that has been widened.
        below, above = (4 * jnp.sqrt(variance) + 2 * (codes[n] - codes[n - 1]) for n in (1, -1))
        return codes + share * above - (1 - share) * below

    def _half(self, x: Values) -> tuple[Array, Values]:
        """The half of a cell that a stimulus lies in, and how far through it."""
        t, halves = self.cells.space.to_unit(x), 2 * self.cells.size
        t = t % 1 if isinstance(self.cells.space, Circle) else t
        below = jnp.clip((self.cells.place(t) * halves).astype(jnp.int32), 0, halves - 1)
        return below, (t - self.positions[below]) / jnp.diff(self.positions)[below]

    def slope(self, x: Values) -> Values:
        """dF/dx."""
        below, share = self._half(x)
        rise = jnp.diff(self.table)[below] + (2 * share - 1) * self.bends[below]
        return rise / jnp.diff(self.positions)[below] / self.cells.space.stretch(x)

    def __call__(self, x: Values) -> Values:
        below, share = self._half(x)
        rise = jnp.diff(self.table)[below]
        # Crowded cells move with the parameters, and straight pieces would ripple the likelihood.
        if self.cells.crowding is not None:
            rise = rise + (share - 1) * self.bends[below]
        return self.table[below] + share * rise


class Encoding(eqx.Module):
    """A prior and an encoder over a space, which is cut into `grid` cells.

    Up to `most_even` cells are even. More crowd where the code is steep, which takes longer to
    compile and needs fewer cells.
    """

    space: AbstractSpace
    prior: AbstractPrior
    encoder: AbstractEncoder
    grid: int = eqx.field(static=True, default=128)
    most_even: float = eqx.field(static=True, default=math.inf)
    stimulus_noise: Parameter | None = None

    def log_slope(self, t: Values) -> Values:
        """log dF/dt, before F is scaled to end at 1."""
        x = self.space.from_unit(t)
        return self.encoder.log_slope(x, self.space, self.prior) + jnp.log(self.space.stretch(x))

    def log_prior(self, t: Values) -> Values:
        """The log density of the unit coordinate, up to a constant."""
        x = self.space.from_unit(t)
        return self.prior.log_density(x, self.space) + jnp.log(self.space.stretch(x))

    @property
    def cells(self) -> Cells:
        crowding = Crowding.following(self.log_slope) if self.grid > self.most_even else None
        return Cells(self.space, self.grid, crowding)

    def code(self, learned: Float[Array, "2 half"] | None = None) -> Code:
        """An efficient encoder may follow a `learned` prior, given at the cells' Gauss points."""
        cells = self.cells
        positions, (gauss, weights) = cells.half_edges, cells.gauss_points
        if learned is not None and isinstance(self.encoder, EfficientEncoder):
            log_slope = fast_log(learned) / (self.encoder.p.value + 1)
        else:
            log_slope = self.log_slope(gauss)
        top = jax.lax.stop_gradient(log_slope).max()
        early, late = jnp.exp(log_slope - top) * weights
        sums = jnp.append(0, jnp.cumsum(early + late))
        table, bends = sums / sums[-1], np.sqrt(3) * (late - early) / sums[-1]
        return Code(cells, positions, table, bends, top + jnp.log(sums[-1]), self._scatter(cells))

    def _scatter(self, cells: Cells) -> Float[Array, "cell perturbed"] | None:
        """A perturbed stimulus stays within the space."""
        if self.stimulus_noise is None:
            return None
        variance = (self.stimulus_noise.value / self.space.length) ** 2 + (0.1 / self.grid) ** 2
        logs = self.space.features(cells.centres).T @ self.space.kernel(cells.centres, variance)
        return jax.nn.softmax(logs + jnp.log(cells.weights), axis=1)


def named_encoding(
    space: AbstractSpace, prior_name: Any, name: Any, smoothness: float, grid: int, fit_p: bool
) -> Encoding:
    if not (16 <= grid <= MOST_GRID and smoothness > 0):
        raise InputError(f"A grid has 16 to {MOST_GRID:,} cells, and smoothness is above 0.")
    # One bias can be repulsion by the encoder, or attraction to the opposite prior with none.
    flat = Limit("the encoder is flat", 12.0, scatter=5.0)
    p = positive("p", 1.0, 0.75, split_by_default=False, limit=flat)
    choices: dict[str, Callable[[], AbstractEncoder]] = {
        "efficient": lambda: EfficientEncoder(p.replace(value=float(fit_p), free=fit_p)),
        "linear": LinearEncoder,
        "free": lambda: FreeEncoder(SmoothCurve("encoder_shape", space, smoothness)),
    }
    if space.low > 0 and not isinstance(space, Circle):
        choices["log"] = LogEncoder
    chosen = named_prior(prior_name, space, smoothness)
    return Encoding(space, chosen, pick("encoder", name, choices), grid)
