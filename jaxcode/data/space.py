"""The space that stimuli live in."""

from typing import Literal, NamedTuple


class Space(NamedTuple):
    """A circle runs from `low` round to `high`."""

    low: float
    high: float
    scale: Literal["linear", "log", "circular"] = "linear"
