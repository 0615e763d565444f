"""The point of subjective equality and the just-noticeable difference, with their intervals."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtri

from jaxcode.data.options import item_weights
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.likelihood.bound import BoundModel
from jaxcode.results.posterior import Posterior, evenly
from jaxcode.results.result import Result

POINTS, MOST_DRAWS = 96, 400
QUARTILES = ndtri([0.25, 0.5, 0.75])


def psychometric(result: Result, reference: float | None = None) -> pd.DataFrame:
    """Where the first option is chosen half the time, and how far it must move to be noticed.

    Args:
        result: A fit or a posterior of a comparison that learns no prior.
        reference: The value of the second option's items. By default their median.

    Returns:
        For each condition, or each subject's in a per-subject fit, the `pse` and the `jnd` (half
        the distance from 25% to 75%) as a `measure`, with its `estimate` and 95% interval.

    Example:
        >>> points = jc.analysis.psychometric(fit, reference=50)
    """
    trials, own = result.trials, getattr(result, "per_subject", False)
    if trials.layout.task != "comparison" or result.task.histories(trials):
        raise InputError("This analysis is of comparisons, by a model that learns no prior.")
    if reference is not None and not trials.range[0] <= reference <= trials.range[1]:
        raise InputError("The reference must lie within the stimulus range.")
    bound = BoundModel(result.task, trials, result.predictors, own)
    cells, known = bound.coefficients.cells, result.coefficients
    numbers = known.assign(estimate=np.arange(len(known)))
    position = bound.coefficients.look_up(numbers).astype(int)
    # Where symmetry fixes a point, rounding errors would pass for an interval.
    tables, digits = [], 9 - int(np.log10(np.ptp(trials.range)))
    for cell, rows in pd.Series(cells.of_trial).groupby(cells.of_trial).indices.items():
        x, inputs, held = _series(bound, trials[rows], reference)
        used = bound.coefficients.index[cell]
        mine = np.unique(position[used[used >= 0]])

        def measures(values: np.ndarray, case: tuple = (cell, x, inputs, mine)) -> np.ndarray:
            cell, x, inputs, mine = case
            if isinstance(result, Posterior):
                values = evenly(values, min(len(values), MOST_DRAWS))
            estimates = np.zeros((len(values), len(known)))
            estimates[:, mine] = values
            chances = bound.means_in(cell, estimates[:, position], inputs)
            low, middle, high = np.array([_quartiles(x, each) for each in chances]).T
            return np.column_stack([middle, (high - low) / 2])

        shares = np.bincount(trials.subject_index[rows], trials.weight[rows])
        table = result.intervals(
            measures, known.index[mine], np.outer(shares / shares.sum(), [1, 1])
        )
        labels = {"subject": cells.subject[cell], "condition": cells.condition[cell]}
        labels |= {"reference": held, "measure": ["pse", "jnd"]}
        tables.append(
            pd.DataFrame(labels).join(table[["estimate", "lower", "upper"]].round(digits))
        )
    return pd.concat(tables, ignore_index=True)


def _series(
    bound: BoundModel, trials: Trials, reference: float | None
) -> tuple[Float[np.ndarray, " point"], dict[str, np.ndarray], float]:
    """Rising values of the first option's items, in the trial whose second option is the median."""
    layout, (low, high) = trials.layout, trials.range
    second = np.sum(-item_weights(trials.inputs["side"]).clip(max=0) * trials.inputs["items"], 0)
    middle = np.argsort(second, kind="stable")[len(trials) // 2]
    held = layout.criterion if layout.criterion is not None else reference
    held = float(second[middle] if held is None else held)
    if layout.period:
        low, high = held - layout.period / 4, held + layout.period / 4
    # The values crowd around the reference, where a precise observer's curve is steep.
    unit = (high - low) / 500
    first, last = np.arcsinh(np.array([low - held, high - held]) / unit)
    x = held + unit * np.sinh(np.linspace(first, last, POINTS))
    inputs = dict(bound.task.inputs_of(trials[np.full(POINTS, middle)]))
    inputs["items"] = np.where(inputs["side"] > 0, x, np.clip(held, low, high))
    return x, inputs, held


def _quartiles(x: np.ndarray, chances: np.ndarray) -> Float[np.ndarray, " quartile"]:
    """The crossings nearest to the middle. A curve that stops short is continued as a probit."""
    z = ndtri(chances.clip(1e-12, 1 - 1e-12))
    centre = np.abs(z).argmin()
    z = np.r_[np.minimum.accumulate(z[centre::-1])[::-1], np.maximum.accumulate(z[centre:])[1:]]
    after = np.searchsorted(z, QUARTILES).clip(1, len(x) - 1)
    rise = z[after] - z[after - 1]
    steps = (QUARTILES - z[after]) / np.where(rise > 1e-9, rise, np.nan)
    return x[after] + steps * (x[after] - x[after - 1])
