"""Numbers that are no measurements: codes for a missing value, and slips of the hand."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float

USUAL_CODE = r"-1|-9|-?(77+|88+|99+[78]?)"
FEW = 0.02
"""A value that more than this share of the stimuli have is part of the design."""
LEAST_LEAP = 5.0
Values = Float[np.ndarray, "..."]


def as_numbers(codes: Iterable[str]) -> list[float]:
    numbers = []
    for code in codes:
        with contextlib.suppress(ValueError):
            numbers.append(float(code))
    return numbers


def likely_codes(values: Values) -> list[float]:
    """Those of the outermost values that are spelt as codes are."""
    levels = np.unique(values[~np.isnan(values)])
    return [x for x in {*levels[:3], *levels[-3:]} if re.fullmatch(USUAL_CODE, f"{x:.15g}")]


def codes_apart(
    values: Values, codes: Iterable[float], circular: bool, beside: Values | None = None
) -> list[float]:
    """The codes that occur, and do not look like the extreme of the other values.

    Those `beside` are of the same kind, and known to be real.
    """
    counts = {code: count for code in codes if (count := np.sum(values == code))}
    if not counts:
        return []
    real = np.append(values, () if beside is None else beside)
    apart: list[float] = []
    # From the outside in, since one code would hide another that is nearer.
    for code in sorted(counts, key=lambda code: -abs(code)):
        rest = real[~np.isnan(real) & ~np.isin(real, [code, *apart])]
        levels, tally = np.unique(rest, return_counts=True)
        # Errors can carry a response just below 0, which no design does to a stimulus.
        floor = -np.inf if circular else 0 if beside is None else rest.max(initial=0) / 20
        if _apart(code, int(counts[code]), levels, tally, floor):
            apart.append(code)
    return apart


def _apart(code: float, count: int, levels: np.ndarray, tally: np.ndarray, floor: float) -> bool:
    """A lone negative value is apart from others that all lie above the `floor`."""
    if len(levels) < 2 or levels[0] < code < levels[-1]:
        return False
    gap, span = min(abs(code - levels[[0, -1]])), np.ptp(levels)
    if code > levels[-1]:
        # A design with few levels may well reach 99.
        return gap > (LEAST_LEAP if code < 100 and len(levels) < 5 else 1) * span
    isolated = gap > 2.5 * np.diff(levels).max() and (count > 1 or gap > span / 2)
    only_negative = code < 0 <= levels[0] and levels[-1] > -2 * code
    return isolated or (only_negative and (levels[0] > floor or count > 2 + 2 * tally[0]))


def far_from_the_rest(values: Values, log: bool) -> Bool[np.ndarray, "..."]:
    """A few values that lie beyond a leap, which skewed stimuli approach by steps."""
    far = _beyond_leap(values)
    return far | _beyond_leap(1 / values) if log else far


def _beyond_leap(values: Values) -> Bool[np.ndarray, "..."]:
    distance = np.abs(values - np.nanmedian(values))
    ordered = np.sort(distance[~np.isnan(distance)])
    tail, typical = ordered[-2 - int(FEW * len(ordered)) :], np.quantile(ordered, 0.75)
    if len(ordered) < 10 or typical == 0:
        return np.zeros(values.shape, bool)
    # The longer the tail before a leap, the larger the leap must be.
    leaps = tail[1:] > tail[:-1] * np.maximum(LEAST_LEAP, 2 * tail[:-1] / typical)
    return distance > (tail[np.argmax(leaps)] if leaps.any() else np.inf)
