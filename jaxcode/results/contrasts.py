"""Differences and ratios between conditions, and each formula's effects, with intervals."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.effects.values import Conditions
from jaxcode.errors import InputError, listing

MOST_CONTRASTED, MOST_DRAWN, POINTS = 12, 16, 41
LABELS = ["name", "subject", "kind", "condition", "minus"]
FIGURES = ["difference", "lower", "upper", "ratio", "ratio_lower", "ratio_upper"]
EFFECT_COLUMNS = ["name", "subject", "column", "condition", "x", "value", "lower", "upper"]
Function = Callable[[Float[np.ndarray, "draw row"]], Float[np.ndarray, "draw output"]]


class Intervals(Protocol):
    def __call__(
        self, function: Function, rows: pd.Index, shares: Float[np.ndarray, "subject output"], /
    ) -> pd.DataFrame:
        """Each output's estimate, the ends of its interval, and its evidence against 0."""
        ...


def contrast(
    conditions: Conditions,
    rows: pd.DataFrame,
    weights: Float[np.ndarray, "contrast condition"],
    intervals: Intervals,
) -> pd.DataFrame:
    """Weighted sums of the conditions' values, and of their logs as ratios. NaN if one is unmet."""
    matrix = conditions.matrix(conditions.typical, rows)
    unmet = weights[:, np.isnan(matrix).any(1)].any(1)

    def values(estimates: np.ndarray) -> np.ndarray:
        return conditions.link.inverse(estimates @ np.nan_to_num(matrix).T)

    def log_ratios(estimates: np.ndarray) -> np.ndarray:
        positive = (own := values(estimates)) > 0
        defined = (~positive @ (weights != 0).T == 0) & np.isclose(weights.sum(1), 0)
        return np.where(defined, np.log(np.where(positive, own, 1)) @ weights.T, np.nan)

    shares = conditions.shares @ np.abs(weights.T) / np.abs(weights).sum(1)
    differences = intervals(lambda estimates: values(estimates) @ weights.T, rows.index, shares)
    with np.errstate(over="ignore"):
        ratios = np.exp(intervals(log_ratios, rows.index, shares).to_numpy()[:, :3])
    table = pd.DataFrame(np.hstack([differences.to_numpy()[:, :3], ratios]), columns=FIGURES)
    return table.join(differences.iloc[:, 3:])[~unmet]


def weights_of(conditions: Conditions, weights: Mapping[str, float]) -> np.ndarray:
    if unknown := [name for name in map(str, weights) if name not in conditions.names]:
        raise InputError(
            f"'{conditions.label}' has no condition '{unknown[0]}'. It has "
            f"{listing(filter(None, conditions.names), 30) or 'none'}."
        )
    if not any(weights.values()):
        raise InputError("A contrast needs a condition with a weight other than 0.")
    named = {str(name): weight for name, weight in weights.items()}
    return np.array([[named.get(name, 0.0) for name in conditions.names]], float)


def usual_contrasts(conditions: Conditions) -> tuple[pd.DataFrame, np.ndarray]:
    """The labels and weights of pairs of conditions, and of each two factors' interactions."""
    names, each = conditions.names, np.eye(len(conditions.names))
    pairs = _pairs(list(range(len(names))))
    labels = [("pair", names[second], names[first]) for first, second in pairs]
    weights = [each[second] - each[first] for first, second in pairs]
    for a, b, c, d in itertools.islice(_squares(conditions.levels), MOST_CONTRASTED**2):
        one, other = (f"({names[high]}) - ({names[low]})" for low, high in ((c, d), (a, b)))
        labels.append(("interaction", one, other))
        weights.append(each[d] - each[c] - each[b] + each[a])
    return pd.DataFrame(labels, columns=LABELS[2:]), np.reshape(weights, (-1, len(names)))


def _pairs(levels: list) -> list[tuple]:
    few = len(levels) <= MOST_CONTRASTED
    return list(itertools.combinations(levels, 2) if few else itertools.pairwise(levels))


def _squares(levels: pd.DataFrame) -> Iterator[list[int]]:
    """Four conditions that cross two levels of two factors, and agree in the others."""
    for factors in itertools.combinations(levels, 2):
        others = [name for name in levels if name not in factors]
        for _, rows in levels.groupby(others or np.zeros(len(levels)), sort=False):
            number = dict(zip(map(tuple, rows[list(factors)].to_numpy()), rows.index, strict=True))
            for sides in itertools.product(
                *(_pairs(list(rows[name].unique())) for name in factors)
            ):
                corners = list(itertools.product(*sides))
                if all(corner in number for corner in corners):
                    yield [number[corner] for corner in corners]


def effects(
    conditions: Conditions, rows: pd.DataFrame, intervals: Intervals
) -> Iterator[pd.DataFrame]:
    """Along each number's range with the others at their means, or else in each condition."""
    typical = conditions.typical[:MOST_DRAWN]
    names = np.array(conditions.names[:MOST_DRAWN], object)
    numbers = conditions.frame.select_dtypes(float)
    for column in list(numbers) or [""]:
        x = (
            np.quantile(np.unique(numbers[column]), np.linspace(0, 1, POINTS))
            if column
            else [np.nan]
        )
        case, x = np.repeat(np.arange(len(typical)), len(x)), np.tile(x, len(typical))
        matrix = conditions.matrix(typical.iloc[case].assign(**{column: x}), rows)
        shares = conditions.shares[:, case]
        linked = intervals(lambda estimates, m=matrix: estimates @ m.T, rows.index, shares)
        value, *ends = conditions.link.inverse(linked.to_numpy().T[:3])
        table = {"column": column, "condition": names[case], "x": x, "value": value}
        yield pd.DataFrame(table).assign(lower=np.minimum(*ends), upper=np.maximum(*ends))
