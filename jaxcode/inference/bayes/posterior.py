"""What sampling returns."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import xarray as xr
from jaxtyping import Float

from jaxcode.data.trials import Trials
from jaxcode.inference.bayes.diagnostics import inefficiencies
from jaxcode.inference.levels import KEY, Levels, find_levels
from jaxcode.inference.results import Result
from jaxcode.parameters import parameters_of

MOST_CONTRASTED = 12
SUFFIX = {"group": "", "spread": "_spread", "subject": "_subject"}
FIGURES = {
    "max_r_hat": "R-hat at most {:.3f}",
    "min_ess_bulk": "bulk ESS at least {:,.0f}",
    "min_ess_tail": "tail ESS at least {:,.0f}",
    "divergences": "{:,} divergences",
    "depth_limit_hits": "{:,} hits of the depth limit",
    "min_e_bfmi": "E-BFMI at least {:.2f}",
    "surrogate_rejection_rate": "surrogate rejection rate {:.0%}",
}
Draws = Float[np.ndarray, "chain draw row"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Result):
    """`tree` is the ArviZ DataTree. A row of `parameters` has the `level` of the group, of one
    subject, or of the spread between subjects: the sd of the log of a positive parameter, of the
    logit of a bounded one, or else of the parameter itself.
    """

    tree: xr.DataTree
    checks: dict[str, Any]

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        return self.parameters[~self.parameters["fixed"]]

    @functools.cached_property
    def draws(self) -> Float[np.ndarray, "draw row"]:
        """All chains' draws, with a column for each of `rows`."""
        posterior = self.tree["posterior"]
        draws = np.empty((posterior.sizes["chain"] * posterior.sizes["draw"], len(self.rows)))
        for name, rows in self.rows.groupby(variable_names(self.rows)):
            variable: Any = posterior[name]
            labels = {
                dim: xr.DataArray(rows[dim.split("_")[0]].to_numpy(object), dims="row")
                for dim in variable.dims[2:]
            }
            draws[:, rows.index] = variable.sel(labels).to_numpy().reshape(len(draws), -1)
        return draws

    def thinned(self, count: int) -> Float[np.ndarray, "draw row"]:
        return self.draws[
            np.linspace(0, len(self.draws) - 1, min(count, len(self.draws))).astype(int)
        ]

    def values_for(
        self, trials: Trials, draws: int
    ) -> tuple[Levels, Float[np.ndarray, "draw cell slot"]]:
        """A subject who was not sampled is drawn from the population."""
        levels, values = self.level_draws(trials, draws)
        return levels, np.stack([levels.spread(each, levels.base) for each in values])

    def level_draws(
        self, trials: Trials, count: int
    ) -> tuple[Levels, Float[np.ndarray, "draw level"]]:
        levels, draws = find_levels(self.task, trials, self.splits, True), self.thinned(count)
        table, rows = levels.table, self.rows.reset_index(names="row")

        def row_of(level: str, key: list[str]) -> np.ndarray:
            own = rows[rows["level"] == level]
            return table[key].merge(own, how="left")["row"].fillna(-1).to_numpy(int)

        group, own = row_of("group", ["name", "condition"]), row_of("subject", KEY)
        levels.require_known(group >= 0, by_subject=False)
        values, random = draws[:, np.where(own >= 0, own, group)], np.random.default_rng(self.seed)
        owners = [p for p in parameters_of(self.task) for _ in p.labels]
        spreads = rows[rows["level"] == "spread"].set_index("name")["row"]
        varies = table["name"].isin(rows["name"][rows["level"] == "subject"])
        for slot, new in table[(own < 0) & varies].groupby("slot"):
            owner = owners[int(str(slot))]
            transform: Any = dist.biject_to(owner.prior.support)
            noise = draws[:, [spreads[owner.name]]] * random.standard_normal((len(draws), len(new)))
            values[:, new.index] = transform(transform.inv(values[:, new.index]) + noise)
        return levels, values

    @property
    def contrasts(self) -> pd.DataFrame:
        """Differences of group values between conditions, and the probability of each above 0."""
        found = []
        for name, rows in self.rows[self.rows["level"] == "group"].groupby("name", sort=False):
            conditions = list(rows["condition"].items())
            pairs = itertools.combinations(conditions, 2)
            for (i, first), (j, second) in (
                pairs if len(conditions) <= MOST_CONTRASTED else itertools.pairwise(conditions)
            ):
                change = self.draws[:, j] - self.draws[:, i]
                interval = np.quantile(change, [0.025, 0.975])
                found.append((name, second, first, change.mean(), *interval, np.mean(change > 0)))
        columns = ["name", "condition", "minus", "difference", "lower", "upper", "probability"]
        return pd.DataFrame(found, columns=columns)

    @property
    def summary(self) -> dict[str, Any]:
        return super().summary | self.checks

    @property
    def cautions(self) -> list[str]:
        return super().cautions + inefficiencies(self.checks)

    @property
    def headline(self) -> str:
        shown = [
            text.format(self.checks[name]) for name, text in FIGURES.items() if name in self.checks
        ]
        size = "{chains} chains of {draws:,} draws".format(**self.checks)
        return f"{self.label}: {size}, {', '.join(shown)}"

    def __repr__(self) -> str:
        return self._shown(self.parameters[self.parameters["level"] != "subject"])


def variable_names(rows: pd.DataFrame) -> pd.Series:
    return rows["name"] + rows["level"].map(SUFFIX)


def build_tree(
    rows: pd.DataFrame, draws: Draws, stats: Mapping[str, np.ndarray], trials: Trials
) -> xr.DataTree:
    """Subjects have NaN in the conditions that they did not meet."""
    coords = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    variables, dimension_of = {}, {}
    for name, own in rows.groupby(variable_names(rows), sort=False):
        conditions = tuple(rows["condition"][rows["name"] == own["name"].iloc[0]].unique())
        conditions = tuple(filter(None, conditions))
        axes: dict[str, Any] = (
            {"subject": ("subject", trials.subjects)} if own["subject"].iloc[0] else {}
        )
        if own["condition"].iloc[0]:
            number = dimension_of.setdefault(conditions, len(dimension_of) + 1)
            axes["condition"] = (f"condition_{number}" if number > 1 else "condition", conditions)
        values = np.full(
            (*draws.shape[:2], *(len(labels) for _, labels in axes.values()), 1), np.nan
        )
        index = [pd.Index(labels).get_indexer(own[column]) for column, (_, labels) in axes.items()]
        values[:, :, *index, np.zeros(len(own), int)] = draws[..., own.index]
        own_coords = {dim: np.array(labels, object) for dim, labels in axes.values()}
        variables[name] = xr.DataArray(values[..., 0], coords | own_coords)
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(variables),
            "sample_stats": xr.Dataset({k: xr.DataArray(x, coords) for k, x in stats.items()}),
            "observed_data": xr.Dataset({"response": ("trial", trials.response)}),
        }
    )
