"""A posterior's draws as an ArviZ DataTree, and back."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from jaxcode.data.trials import Trials

SUFFIX = {"group": "", "spread": "_spread", "correlation": "_correlation", "subject": "_subject"}
Draws = Float[np.ndarray, "chain draw row"]


def variable_names(rows: pd.DataFrame) -> pd.Series:
    by_term = (rows["level"] == "spread") & (rows["term"] != "")
    return rows["name"] + rows["level"].map(SUFFIX) + np.where(by_term, "_by_term", "")


def build_tree(
    rows: pd.DataFrame, draws: Draws, stats: Mapping[str, np.ndarray], trials: Trials
) -> xr.DataTree:
    """Subjects have NaN in the conditions that they did not meet."""
    coords = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    variables: dict[str, xr.DataArray] = {}
    dimensions: dict[str, dict[tuple[str, ...], int]] = {"subject": {}, "condition": {}, "term": {}}
    for name, chosen in rows.groupby(variable_names(rows), sort=False):
        related = rows[rows["name"] == chosen["name"].iloc[0]]
        candidates = {
            "subject": trials.subjects,
            "condition": related["condition"],
            "term": chosen["term"],
        }
        axes, index = {}, []
        for column, numbers in dimensions.items():
            if chosen[column].iloc[0]:
                labels = tuple(filter(None, dict.fromkeys(candidates[column])))
                number = numbers.setdefault(labels, len(numbers) + 1)
                axes[column + f"_{number}" * (number > 1)] = np.array(labels, object)
                index.append(pd.Index(labels).get_indexer(chosen[column]))
        values = np.full((*draws.shape[:2], *map(len, axes.values()), 1), np.nan)
        values[:, :, *index, np.zeros(len(chosen), int)] = draws[..., chosen.index]
        variables[str(name)] = xr.DataArray(values[..., 0], coords | axes)
    response = (("trial", "part")[: trials.response.ndim], trials.response)
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(variables),
            "sample_stats": xr.Dataset({k: xr.DataArray(x, coords) for k, x in stats.items()}),
            "observed_data": xr.Dataset({"response": response}),
        }
    )


def flat_draws(tree: xr.DataTree, rows: pd.DataFrame) -> Float[np.ndarray, "draw row"]:
    posterior = tree["posterior"].to_dataset()
    draws = np.empty((posterior.sizes["chain"] * posterior.sizes["draw"], len(rows)))
    for name, chosen in rows.groupby(variable_names(rows)):
        labels = {
            dim: xr.DataArray(chosen[str(dim).split("_")[0]].to_numpy(object), dims="row")
            for dim in posterior[name].dims[2:]
        }
        draws[:, chosen.index] = posterior[name].sel(labels).to_numpy().reshape(len(draws), -1)
    return draws
