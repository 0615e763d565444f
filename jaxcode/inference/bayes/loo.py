"""Leave-one-trial-out cross-validation by Pareto-smoothed importance sampling."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Float
from scipy.special import logsumexp

from jaxcode.inference.bayes.posterior import Posterior
from jaxcode.inference.blocks import pack
from jaxcode.inference.density import Density
from jaxcode.progress import track

WORST_K = 0.7


def _chunks(posterior: Posterior, draws: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A block's trials at a time, with their log-likelihoods under each draw."""
    levels, values = posterior.level_draws(posterior.trials, draws)
    blocks = pack(posterior.task, posterior.trials, levels.cell_of_trial)
    density, members = Density(posterior.task), blocks.place // blocks.size
    groups = pd.Series(members).groupby(members).indices
    for block, rows in track(groups.items(), "Pointwise log-likelihoods", len(groups)):
        index = levels.index[blocks.cell[block]]
        own = np.where(index >= 0, values[:, index], levels.base)
        features = jax.tree.map(lambda x, block=block: x[block], blocks.features)
        pointwise = np.asarray(_pointwise(density, own, features, blocks.response[block]))
        yield rows, pointwise[:, blocks.place[rows] % blocks.size]


@jax.jit
def _pointwise(density: Density, values: Array, features: Any, response: Array) -> Array:
    return jax.lax.map(lambda each: density.pointwise(each, features, response)[0], values)


def loo(posterior: Posterior, draws: int = 1000) -> pd.DataFrame:
    """Each trial's expected log predictive density. One with `pareto_k` above 0.7 is unreliable."""
    # Imported late, because it is slow to load and a fit's report needs none of it.
    from arviz_stats.base.array import array_stats

    table: Float[np.ndarray, "trial 2"] = np.empty((len(posterior.trials), 2))
    for rows, pointwise in _chunks(posterior, draws):
        # A trial that every draw predicts alike has no tail to fit.
        varies, elpd, k = np.ptp(pointwise, axis=0) > 1e-6, pointwise[0].copy(), np.zeros(len(rows))
        if varies.any():
            log_weights, k[varies] = array_stats.psislw(pointwise.T[varies])
            elpd[varies] = logsumexp(log_weights + pointwise.T[varies], 1) - logsumexp(
                log_weights, 1
            )
        table[rows] = np.column_stack([elpd, k])
    return pd.DataFrame(table, columns=["elpd", "pareto_k"])


def loo_warnings(table: pd.DataFrame) -> list[str]:
    bad = int((~(table["pareto_k"] <= WORST_K)).sum())
    return [f"{bad} trials have a Pareto k above {WORST_K}, so LOO is unreliable."] * bool(bad)


def with_log_likelihood(posterior: Posterior) -> xr.DataTree:
    """The tree with ArviZ's `log_likelihood` group, which has a number for each draw and trial."""
    values = np.empty((len(posterior.draws), len(posterior.trials)))
    for rows, pointwise in _chunks(posterior, len(values)):
        values[:, rows] = pointwise
    tree, values = (
        posterior.tree.copy(),
        values.reshape(posterior.checks["chains"], -1, len(values.T)),
    )
    coords = {name: tree["posterior"][name] for name in ("chain", "draw")}
    tree["log_likelihood"] = xr.Dataset({"response": (("chain", "draw", "trial"), values)}, coords)
    return tree
