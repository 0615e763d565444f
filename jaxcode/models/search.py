"""Named models of encoding dynamics."""

from collections.abc import Sequence
from typing import Any, Unpack

from jaxcode.data.space import Space
from jaxcode.dynamics.beliefs import BeliefSettings, search_beliefs
from jaxcode.dynamics.laws import search_law
from jaxcode.dynamics.solve import Dynamics
from jaxcode.errors import InputError, pick
from jaxcode.models.model import named
from jaxcode.observers.encoders import named_encoding
from jaxcode.observers.spaces import Circle, space_of
from jaxcode.parameters import Limit, lapse_rate, positive, real
from jaxcode.tasks.search import Search, Searcher, Trace


class Settings(BeliefSettings, total=False):
    """`encoder`, `prior` and `smoothness` apply to circular stimuli."""

    precision: Any
    times: Sequence[float]
    time_unit: str
    space: Space | None
    encoder: Any
    prior: Any
    smoothness: float
    tolerance: float
    max_steps: int


def _second(settings: Settings) -> float:
    """One second in the trials' unit. The dynamics' defaults are multiples of it."""
    return pick("time unit", settings.get("time_unit", "s"), {"s": lambda: 1.0, "ms": lambda: 1e3})


def searcher(settings: Settings) -> Searcher:
    times, encoding = settings.get("times", (1.0,)), None
    dynamics = Dynamics(
        search_law(settings.get("precision", "modulated"), times, _second(settings)),
        search_beliefs(settings, times, _second(settings)),
        settings.get("tolerance", Dynamics.tolerance),
        settings.get("max_steps", Dynamics.max_steps),
    )
    if (encoder := settings.get("encoder", "linear")) != "linear":
        space = settings.get("space")
        if space is None or not isinstance(circle := space_of(space), Circle):
            raise InputError("An encoder needs circular stimuli: give --target and --period.")
        prior = settings.get("prior", "cardinal" if encoder == "efficient" else "uniform")
        encoding = named_encoding(
            circle, prior, encoder, settings.get("smoothness", 2.0), 256, False
        )
    return Searcher(dynamics, encoding, max(times))


@named("search")
def search(answers: str = "item", lapse: bool = True, **settings: Unpack[Settings]) -> Search:
    """A softmax choice among the items' values at the trial's time.

    Args:
        answers: 'item', 'item or absent', or 'present or absent'.
        lapse: Fit a rate of guesses.
        settings: `precision`, `match`, `spread`, `odds`, `encoder` and `dimensions`.

    Returns:
        A `Model` of searches.

    Example:
        >>> model = jc.models.search(precision="linear", odds="set-size")
    """
    return Search(
        searcher(settings),
        positive(
            "temperature", 0.15, split_by_default=False, limit=Limit("choices are random", 5.0)
        ),
        None if answers == "item" else real("absent_value", 0.5, 0.5, split_by_default=False),
        lapse_rate().replace(split_by_default=False) if lapse else None,
        answers,
    )


@named("trace")
def trace(response_scale: Sequence[float] = (0.0, 1.0), **settings: Unpack[Settings]) -> Trace:
    """A recording of one item's value.

    Args:
        response_scale: The recording's rough level and spread.
        settings: As for `search`.

    Returns:
        A `Model` of traces.

    Example:
        >>> model = jc.models.trace(response_scale=(20, 5))
    """
    level, spread = response_scale
    return Trace(
        searcher(settings),
        baseline=real("baseline", level, 3 * spread, split_by_default=False),
        gain=real("gain", 3 * spread, 5 * spread, split_by_default=False),
        delay=positive("delay", _second(settings) / 10, split_by_default=False),
        noise=positive("noise", spread / 2, 1.5, split_by_default=False),
    )
