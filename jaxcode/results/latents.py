"""What the model takes to go on within each trial, for use as regressors."""

import numpy as np
import pandas as pd

from jaxcode.data.trials import Trials
from jaxcode.effects.predictors import Formulas
from jaxcode.results.predicting import Source, bind

DRAWS = 50


def latents(
    source: Source, trials: Trials | None = None, draws: int = DRAWS, *, formulas: Formulas = None
) -> pd.DataFrame:
    """Each trial's latent values, such as its precision, expected estimate and drift.

    Args:
        source: A result, or a model at its own values.
        trials: By default those that the result was fitted to.
        draws: How many of a posterior's draws are averaged over.
        formulas: For a model, whose `set` gives their coefficients.

    Returns:
        A row for each trial, with its `file` and its `row` there. A value that each item has
        takes the columns `NAME_1`, `NAME_2` and so on, which are blank where there is no item.

    Example:
        >>> regressors = jc.latents(fit)[["row", "drift"]]
    """
    bound, estimates = bind(source, trials, None, formulas, draws)
    index, totals = bound.trials.table.cells.index, {}
    period, low = bound.trials.layout.period, (bound.trials.layout.range or (0,))[0]
    for values in map(bound.latents, estimates):
        for name, x in values.items():
            # Angles are averaged as points on the circle.
            if period and name == "expected_estimate":
                x = np.exp(2j * np.pi * x / period)
            totals[name] = totals.get(name, 0) + x
    columns = {"file": index.get_level_values(0), "row": index.get_level_values(1)}
    columns["subject"] = bound.trials.subject
    for name, total in totals.items():
        mean = total / len(estimates)
        if period and np.iscomplexobj(mean):
            mean = low + (np.angle(mean) * period / (2 * np.pi) - low) % period
        items = {f"{name}_{n}": x for n, x in enumerate(mean.T, 1)} if mean.ndim > 1 else {}
        columns |= items or {name: mean}
    return pd.DataFrame(columns)
