"""How estimates were recorded: rounded to a step, and held within the ends of a scale."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcode.data.layout import Layout

Values = Float[np.ndarray, " trial"]
NO_ENDS = (-math.inf, math.inf)
ENOUGH = 20
"""Fewer responses than this can fall on a coarse step by chance."""
ON_LATTICE, SLIP = 0.98, 0.04
"""The share of responses that keep to a step, and by how much of it a saved one may miss."""
FINEST, NARROW = 50, 1.5
"""Errors of this many steps make rounding negligible, and make its variance all that matters."""
RATING_POINTS = 11
LEAST_PILE = 5


def find_resolution(stimulus: Values, response: Values) -> float:
    """The step that nearly all the responses keep to, or 0 if it is too fine to matter."""
    levels, counts = np.unique(response, return_counts=True)
    gaps = pd.Series(np.diff(levels)).round(9).value_counts().index[:4]
    even = round(np.ptp(levels) / max(len(levels) - 1, 1), 9)
    steps = {1.0, 0.5, 0.1, 0.01, even, *gaps} - {0.0} if len(response) >= ENOUGH else {1.0}
    origin = levels[np.argmax(counts)] if len(response) >= ENOUGH else 0
    for step in sorted(steps, reverse=True):
        places = (response - origin) / step
        if np.mean(np.abs(places - places.round()) < SLIP) >= ON_LATTICE:
            return 0.0 if scatters(stimulus, response).min() > FINEST * step else float(step)
    return 0.0


def find_ends(response: Values, resolution: float) -> tuple[float, float]:
    """The extremes of a short scale, and elsewhere those at which responses pile up."""
    levels, counts = np.unique(response, return_counts=True)
    if len(levels) < 2 or len(response) < ENOUGH:
        return NO_ENDS
    # A slip or two beyond a pile do not undo the end.
    below, above = (
        max(k for k in range(min(3, len(x))) if 20 * x[:k].sum() <= x[k])
        for x in (counts, counts[::-1])
    )
    if len(inner := np.arange(below, len(levels) - above)) > 1:
        levels, counts = levels[inner], counts[inner]
    if resolution and np.ptp(levels) < (RATING_POINTS - 0.5) * resolution:
        return float(levels[0]), float(levels[-1])

    def piled(inward: np.ndarray) -> bool:
        usual = inward[1:4].mean()
        return inward[0] >= max(LEAST_PILE, usual + 3 * np.sqrt(usual))

    low, high = piled(counts), piled(counts[::-1])
    return float(levels[0]) if low else -math.inf, float(levels[-1]) if high else math.inf


def settings(
    inputs: Mapping[str, np.ndarray],
    response: Values,
    subject: Int[np.ndarray, " trial"],
    layout: Layout,
) -> dict[str, Any]:
    """What an estimation model needs to know of its responses."""
    step, ends = layout.resolution, {"ends": layout.ends}
    if layout.task != "estimation" or not step:
        return ends
    stimulus = inputs["stimulus"]
    offset = pd.Series(np.round(response / step % 1, 2)).mode()[0]
    # A design's stand-in responses are its stimuli, which say nothing of the lattice or the errors.
    answered = not np.array_equal(response, stimulus)
    origin = float(offset * step) if answered and SLIP < offset < 1 - SLIP else 0.0
    if layout.period:
        response = response - layout.period * np.round((response - stimulus) / layout.period)
    own = [subject == each for each in np.unique(subject)[:200]]
    narrowest = min(scatters(stimulus[rows], response[rows]).min() for rows in own)
    # On a log scale the bins of the smallest numbers are lopsided.
    even = layout.scale != "log" or np.quantile(response, 0.01) >= 5 * step
    wide = "quadrature" if layout.period else "exact"
    binning = "variance" if narrowest >= NARROW * step and even else wide
    return ends | {"resolution": step, "origin": origin, "binning": binning}


def scatters(stimulus: Values, response: Values) -> Float[np.ndarray, " part"]:
    """A robust sd of the errors in each part of the range, from trials with like stimuli."""
    jumps = np.abs(np.diff((response - stimulus)[np.argsort(stimulus, kind="stable")]))
    parts = np.array_split(jumps, np.clip(len(jumps) // ENOUGH, 1, 8))
    return np.array([np.median(part) / 0.954 if part.size else 0 for part in parts])


def described(layout: Layout) -> str:
    ends = [f"{end:g}" for end in layout.ends or () if math.isfinite(end)]
    parts = [f"in steps of {layout.resolution:g}"] if layout.resolution else []
    parts += [f"censored at {' and '.join(ends)}"] if ends else []
    return f", with responses {' and '.join(parts)}" if parts else ""
