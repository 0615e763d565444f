"""A task's *entries*: a value for each element of each parameter, then its effects' terms."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcode.data.trials import Trials
from jaxcode.effects.cells import require_option
from jaxcode.effects.links import Link
from jaxcode.effects.predictors import Predictor, Predictors
from jaxcode.parameters import Parameter, bounds_of

SLOPE = {"is_level": False, "origin": 0.0, "low": -np.inf, "high": np.inf, "limit": ""}
SLOPE |= {"scatter": 1.0}


class Effect(NamedTuple):
    """A formula applied to the `targets` among the elements of the numbered parameter."""

    parameter: int
    targets: Bool[np.ndarray, "*element"]
    predictor: Predictor
    matrix: Float[np.ndarray, "trial column"]


def find_effects(
    parameters: Sequence[Parameter], trials: Trials, predictors: Predictors
) -> Iterator[Effect]:
    for target, predictor in predictors.formulas.items():
        matrix = predictor.design.matrix(predictor.read(trials))
        by_option = matrix.reshape(-1, len(trials), matrix.shape[1])
        for number, p in enumerate(parameters):
            named = [predictors.target_of(label) == target for label in p.labels]
            if (targets := np.reshape(named, p.free.shape) & p.free).any():
                require_option(p, predictor.columns, trials)
                option = (p.option or 0) % len(by_option)
                yield Effect(number, targets, predictor, by_option[option])


def tabulate_entries(parameters: Sequence[Parameter], effects: Sequence[Effect]) -> pd.DataFrame:
    """An entry that is not `free` stays at its `base`.

    On the link's scale, an entry is `origin + step * coordinate` before its design's scaling.
    """
    elements = [element for number, p in enumerate(parameters) for element in _elements(number, p)]
    entries = [element | {"element": number} for number, element in enumerate(elements)]
    for number, (parameter, targets, predictor, _) in enumerate(effects):
        values = [entry for entry in entries[: len(elements)] if entry["parameter"] == parameter]
        for column, term in enumerate(predictor.design.names):
            for value, target in zip(values, np.ravel(targets), strict=True):
                entry = value | ({} if predictor.design.is_level[column] else SLOPE)
                place = {"term": term, "column": column, "effect": number, "free": target}
                entries.append(entry | place | {"base": entry["origin"] if target else 0.0})
                value["free"] = value["free"] and not target
    return pd.DataFrame(entries)


def _elements(number: int, p: Parameter) -> Iterator[dict[str, object]]:
    low, high = bounds_of(p.prior)
    value = np.asarray(p.value)
    arrays = {"low": low, "high": high, "step": p.step, "base": value, "free": p.free}
    arrays["origin"] = Link(np.asarray(low), np.asarray(high))(value)
    shared = {"parameter": number, "smoothing": p.smoothing, "reach": p.reach}
    shared |= {"limit": p.limit.meaning if p.limit else ""}
    shared |= {"scatter": p.limit.scatter if p.limit else 1.0}
    plain = {"term": "", "column": 0, "effect": -1, "is_level": True}
    for index, label in enumerate(p.labels):
        own = {k: np.broadcast_to(x, value.shape).flat[index] for k, x in arrays.items()}
        yield {"name": label} | own | shared | plain
