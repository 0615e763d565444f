"""`Diffusion`: the part of a task that turns each trial's drift into an answer and its time."""

import dataclasses
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from jaxcode.data.timing import Timing
from jaxcode.data.trials import Trials, require_trials
from jaxcode.diffusion.clocks import AbstractClock, LinearClock, SaturatingClock, named_clock
from jaxcode.diffusion.collapsing import CollapsingBound
from jaxcode.diffusion.passage import ConstantBound
from jaxcode.diffusion.responses import TimedChoices
from jaxcode.dynamics.laws import AbstractLaw
from jaxcode.errors import InputError, pick
from jaxcode.parameters import Parameter, lapse_rate, positive, value_of

OPTIONAL = ("start", "drift_sd", "non_decision_range")


class Diffusion(eqx.Module):
    """Call it with each trial's drift, for what `respond` returns.

    The `idle` parameters are fixed at 0, and left out of the program.
    """

    bound: Parameter
    collapse: Parameter | None
    non_decision: Parameter
    start: Parameter
    drift_sd: Parameter
    non_decision_range: Parameter
    clock: AbstractClock
    lapse: Parameter | None
    timing: Timing
    grid: int = eqx.field(static=True, default=64)
    idle: tuple[str, ...] = eqx.field(static=True, default=())

    @classmethod
    def for_trials(
        cls,
        trials: Trials,
        bound: str = "constant",
        clock: str | AbstractLaw = "linear",
        lapse: bool = True,
    ) -> "Diffusion":
        """A diffusion for a task of your own, with the trials' unit of time and their deadline.

        Args:
            trials: From `read_trials`, with `rt=`.
            bound: 'constant' or 'collapsing'.
            clock: 'linear', 'power', 'saturating', or a precision law that rises.
            lapse: Fit a rate of guesses.

        Returns:
            A part for the task to hold.

        Example:
            >>> design = jc.read_trials(trials.to_frame(), rt="rt", responses=False)
            >>> diffusion = jc.Diffusion.for_trials(design, bound="collapsing")
        """
        if (timing := require_trials(trials).timing) is None:
            raise InputError("A diffusion needs response times. Name their column with --rt.")
        return named_diffusion(timing, bound, clock, lapse)

    def __call__(self, drift: Float[Array, " trial"]) -> tuple[TimedChoices, ArrayLike]:
        start, sd, spread = (None if x in self.idle else getattr(self, x).value for x in OPTIONAL)
        clock, status = self.clock.readings(self.timing, self.endless)
        passage = (ConstantBound if self.collapse is None else CollapsingBound)(
            clock,
            self.bound.value,
            0.0 if self.collapse is None else self.collapse.value,
            0.0 if start is None else jnp.asarray(start),
            self.timing.second,
            self.grid,
        )
        delays = (self.non_decision.value, spread)
        return TimedChoices(passage, self.timing, drift, sd, *delays, value_of(self.lapse)), status

    @property
    def endless(self) -> bool:
        """Whether only the evidence can end a trial."""
        return self.collapse is None and self.timing.deadline is None

    def trimmed(self) -> Self:
        optional = {name: getattr(self, name) for name in OPTIONAL}
        idle = tuple(name for name, p in optional.items() if not (p.free or p.value))
        return dataclasses.replace(self, idle=idle)

    @property
    def has_grid(self) -> bool:
        return not self.endless or "non_decision_range" not in self.trimmed().idle

    def refined(self) -> Self:
        return dataclasses.replace(self, grid=2 * self.grid)

    @property
    def work(self) -> tuple[int, int]:
        """For each trial and for each call, in what a plain choice takes."""
        window = 1 if "non_decision_range" in self.idle else self.grid // 8
        trial = window * (4 + (self.timing.deadline is not None) * self.grid // 4)
        return trial, 0 if self.collapse is None else self.grid**2 * (2 - ("start" in self.idle))

    def check(self, trials: Trials) -> None:
        if (timing := trials.timing) is None:
            raise InputError("This model is of response times. Name their column with --rt.")
        if (timing.second, timing.deadline) != (self.timing.second, self.timing.deadline):
            raise InputError(
                "The model and the trials differ in their unit of time or their deadline. Build "
                "the model from these trials."
            )
        if self.endless and isinstance(self.clock, SaturatingClock):
            raise InputError(
                "A saturating clock stops, and some trials would then never end. Give --deadline, "
                "or --bound collapsing."
            )

    def curves(self, points: int) -> dict[str, tuple[Array, Array]]:
        """Over the decision's time."""
        longest = 3 * self.timing.typical if self.timing.deadline is None else self.timing.deadline
        time, curves = longest * jnp.linspace(1e-6, 1, points), {}
        if self.collapse is not None:
            curves["bound"] = time, self.bound.value * jnp.exp(-self.collapse.value * time)
        if not isinstance(self.clock, LinearClock):
            curves["clock"] = time, self.clock.readings(self.timing, False)[0](time)[0]
        return curves


def named_diffusion(timing: Timing, bound: str, clock: str | AbstractLaw, lapse: bool) -> Diffusion:
    second, typical, _ = timing
    collapses = {
        "constant": lambda: None,
        "collapsing": lambda: positive("collapse", 0.3 / typical),
    }

    def unasked(name: str, typical: float) -> Parameter:
        return positive(name, typical, split_by_default=False).replace(value=0.0, free=False)

    return Diffusion(
        positive("bound", np.sqrt(typical / second), 0.75),
        pick("bound", str(bound), collapses),
        positive("non_decision", min(0.3 * second, typical / 2), 0.75),
        Parameter("start", 0.0, dist.Uniform(-1.0, 1.0), free=False),
        unasked("drift_sd", 0.5),
        unasked("non_decision_range", 0.1 * second),
        named_clock(clock, second),
        lapse_rate().replace(split_by_default=False) if lapse else None,
        timing,
    )


def _is_diffusion(node: object) -> bool:
    return isinstance(node, Diffusion)


def diffusion_of(task: object) -> Diffusion | None:
    return next(filter(_is_diffusion, jax.tree.leaves(task, is_leaf=_is_diffusion)), None)


def map_diffusions[Tree](change: Callable[[Diffusion], Diffusion], task: Tree) -> Tree:
    return jax.tree.map(
        lambda node: change(node) if _is_diffusion(node) else node, task, is_leaf=_is_diffusion
    )
