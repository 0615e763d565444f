"""What a task supplies. Fitting, prediction and saving are written once against it."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxcode.data.trials import Trials
from jaxcode.diffusion.part import Diffusion, diffusion_of, map_diffusions
from jaxcode.errors import InputError

Curves = dict[str, tuple[Float[Array, " point"], Float[Array, " point"]]]
CURVE_POINTS = 101


def curve_label(key: str, condition: str = "") -> tuple[str, str]:
    """A curve's name and condition. In a key such as 'bias|time 0.1', a condition follows a bar."""
    name, *parts = key.split("|")
    return name, ", ".join(filter(None, [condition, *parts]))


class Responses(Protocol):
    """One distribution for each trial. NumPyro's distributions qualify."""

    def log_prob(self, response: Float[Array, "trial *part"], /) -> Float[Array, " trial"]: ...

    def sample(self, key: PRNGKeyArray, /) -> Float[Array, "trial *part"]: ...

    @property
    def mean(self) -> Float[Array, "trial *part"]: ...


class Histories(NamedTuple):
    """`arrays` have a row for each sequence. Each trial has a `sequence`, and a `step` in it."""

    arrays: Mapping[str, np.ndarray]
    sequence: Int[np.ndarray, " trial"]
    step: Int[np.ndarray, " trial"]


class Batching(NamedTuple):
    """How much work suits one CPU core, in trials."""

    largest_block: int = 1024
    """The most that `respond` sees at once."""
    at_once: int = 32768
    """The most in memory, over blocks that are computed side by side."""
    overhead: int = 32
    """What one call of `respond` costs apart from its trials."""
    alone: int = 6
    """What a trial costs if it has parameter values of its own."""
    cost: float = 1.0
    """A factor on all these costs. At 1, `at_once` trials take about a third of a millisecond."""
    lengthy: bool = False
    """Whether its gradient takes seconds to compile."""

    def share(self, size: int) -> float:
        """Of `at_once`, for a block of this size."""
        return (size + self.overhead) / self.at_once

    def milliseconds(self, size: int) -> float:
        """Roughly what a block of this size takes."""
        return self.cost * self.share(size) / 3

    @classmethod
    def tabulated(cls, grid: int) -> "Batching":
        """Each trial is a row of `grid` numbers, and each call makes a square table of them."""
        return cls(at_once=65536 // grid, overhead=3 * grid, alone=3 * grid, lengthy=True)

    def with_history(self, steps: int) -> "Batching":
        """Every call goes through a whole sequence, so a long one should have few calls."""
        return self._replace(
            largest_block=max(self.largest_block, steps), overhead=self.overhead + steps // 4
        )

    def with_diffusion(self, diffusion: Diffusion) -> "Batching":
        trial, call = diffusion.work
        own = self.cost * Batching().at_once / self.at_once
        overhead = round((own * self.overhead + call) / (own + trial))
        return self._replace(
            largest_block=max(self.largest_block, 4 * call // trial),
            at_once=round(self.at_once * own / (own + trial)),
            overhead=overhead,
            alone=max(self.alone, call // 128),
            lengthy=True,
        )

    def trial_by_trial(self) -> "Batching":
        at_once = max(8, self.at_once // self.alone)
        return Batching(min(self.largest_block, at_once), at_once, 4, cost=self.cost * self.alone)


class AbstractTask(eqx.Module):
    """A model of one condition, with `Parameter`s anywhere inside it.

    Its leaves are arrays or numbers; anything else belongs in a static field.
    """

    @property
    def shared_inputs(self) -> tuple[str, ...]:
        """Inputs that are the same on all the trials that `respond` sees at once."""
        return ()

    @property
    def trial_parameters(self) -> tuple[str, ...]:
        """The parameters for which `respond` can take a value for each trial."""
        return ()

    def interpolated(self, trials: Trials, options_differ: bool) -> Self | None:
        """A version with more `trial_parameters` and fewer `shared_inputs`, if there is one."""
        return None

    @property
    def batching(self) -> Batching:
        return Batching()

    @property
    def smooth(self) -> bool:
        """True if the likelihood surely has no kink, so that its curvature needs no checking."""
        return False

    def check(self, trials: Trials) -> None:
        """Raise an `InputError` if the model cannot describe these trials."""

    def ready_for(self, trials: Trials) -> Self:
        """Checked against the trials, and without the work that its fixed values make needless."""
        self.check(trials)
        if diffusion := diffusion_of(self):
            diffusion.check(trials)
        elif trials.layout.rt:
            raise InputError(
                "These trials have response times, and this model has no diffusion to give them. "
                "Build it with models.for_trials, or read the trials without --rt."
            )
        return map_diffusions(Diffusion.trimmed, self)

    @property
    def whole_batching(self) -> Batching:
        """With what any diffusion adds."""
        diffusion = diffusion_of(self)
        return self.batching.with_diffusion(diffusion) if diffusion else self.batching

    def milliseconds(self, trials: Trials) -> float:
        """Roughly what their likelihood takes one CPU core, if they need few tables."""
        batching = self.whole_batching
        return batching.milliseconds(len(trials) + len(trials.subjects) * batching.overhead)

    def inputs_of(self, trials: Trials) -> Mapping[str, np.ndarray]:
        """The arrays that `prepare` is given, a block of trials at a time."""
        return trials.inputs

    def histories(self, trials: Trials) -> Histories | None:
        """For a task that learns. Its features then hold one sequence's arrays, and `step`."""
        return None

    def shortcuts(self, trials: Trials) -> Mapping[str, np.ndarray]:
        """More such arrays, which only save work. Derivatives in the inputs do without them."""
        return {}

    def refined(self) -> Self | None:
        """The same task on a finer grid, if it has a grid."""
        diffusion = diffusion_of(self)
        return map_diffusions(Diffusion.refined, self) if diffusion and diffusion.has_grid else None

    def coarsened(self) -> Self | None:
        """A cheaper version that is nearly right, as the sampler's surrogate."""
        return None

    def average(self, means: Iterable[np.ndarray]) -> Float[np.ndarray, " trial"]:
        """One prediction from those of many posterior draws, which come one at a time."""
        total = count = 0
        for mean in means:
            total, count = total + mean, count + 1
        return np.divide(total, count)

    def adapt(self, trials: Trials) -> Self:
        """Settle whatever depends on the design, before a fit. Responses must not be read."""
        return self

    def prepare(self, inputs: Mapping[str, Array]) -> Any:
        """Work that is done once, because it depends on no parameter's value."""
        return inputs

    @abc.abstractmethod
    def respond(self, features: Any) -> tuple[Responses, ArrayLike]:
        """The prepared trials' distributions, and the `Status` of any numerical solve."""

    def latents(self, inputs: Mapping[str, Array]) -> dict[str, Float[Array, "*item trial"]]:
        """Named values within each trial, from its inputs as they are before `prepare`."""
        return {}

    def curves(self) -> Curves:
        """Named (x, y) curves, which every fit reports with their bands."""
        return {}
