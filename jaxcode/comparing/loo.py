"""Leave-one-trial-out cross-validation by Pareto-smoothed importance sampling."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from jaxcode.errors import InputError
from jaxcode.execution.devices import device_for
from jaxcode.numerics.pareto import leave_one_out
from jaxcode.progress import track
from jaxcode.results.posterior import Posterior

WORST_K, ASSURED = 0.7, 1e-3
MOST_POINTWISE = 500_000_000


def _by_block(
    posterior: Posterior, draws: int, use: Callable[[np.ndarray, np.ndarray], None]
) -> None:
    """`use` is given some trials' numbers at a time, with their log-likelihoods by draw."""
    bound, estimates = posterior.bind(posterior.trials, draws)
    with device_for(len(estimates) * bound.milliseconds):
        blocks = bound.pointwise_by_block(estimates)
        for rows, pointwise in track(blocks, "Pointwise log-likelihoods", len(bound.blocks.cell)):
            use(rows, pointwise)


def loo(posterior: Posterior, draws: int = 1000) -> pd.DataFrame:
    """Leave-one-trial-out scores, by Pareto-smoothed importance sampling.

    Args:
        posterior: From `sample`.
        draws: The most draws to use.

    Returns:
        Each trial's `elpd`, which is unreliable if its `pareto_k` is above 0.7.

    Example:
        >>> total = jc.loo(posterior)["elpd"].sum()
    """
    if draws < 10:
        raise InputError("Leave-one-out scores need at least ten draws.")
    table: Float[np.ndarray, "trial 2"] = np.empty((len(posterior.trials), 2))

    def smooth(rows: np.ndarray, pointwise: np.ndarray) -> None:
        table[rows] = np.column_stack(leave_one_out(np.ascontiguousarray(pointwise)))

    _by_block(posterior, draws, smooth)
    return pd.DataFrame(table, columns=["elpd", "pareto_k"])


def loo_warnings(table: pd.DataFrame) -> list[str]:
    # An answer that every draw all but assures has a long tail of weights that are all nearly 1.
    assured = table["elpd"].abs() < ASSURED
    bad = int((~(table["pareto_k"] <= WORST_K) & ~assured).sum())
    return [f"{bad} trials have a Pareto k above {WORST_K}, so LOO is unreliable."] * bool(bad)


def with_log_likelihood(posterior: Posterior) -> xr.DataTree:
    """A posterior's tree, with the group `log_likelihood` that ArviZ's `loo` needs.

    Args:
        posterior: From `sample`.

    Returns:
        A copy of its `tree`, with a number for each draw and trial.

    Example:
        >>> tree = jc.with_log_likelihood(posterior)
    """
    if len(posterior.draws) * len(posterior.trials) > MOST_POINTWISE:
        raise InputError(
            f"These draws and trials make more than the limit of {MOST_POINTWISE:,} "
            "log-likelihoods. loo() and compare() need no such table."
        )
    values = np.empty((len(posterior.draws), len(posterior.trials)))
    _by_block(posterior, len(values), values.T.__setitem__)
    tree = posterior.tree.copy()
    values = values.reshape(posterior.checks["chains"], -1, len(values.T))
    coords = {name: tree["posterior"][name] for name in ("chain", "draw")}
    tree["log_likelihood"] = xr.Dataset({"response": (("chain", "draw", "trial"), values)}, coords)
    return tree
