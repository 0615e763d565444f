"""What sampling returns."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import GROUP_KEY, KEY, Coefficients, Estimates, rows_in
from jaxcode.effects.population import Population
from jaxcode.likelihood.bound import BoundModel
from jaxcode.results.contrasts import Function
from jaxcode.results.diagnostics import inefficiencies
from jaxcode.results.result import Result
from jaxcode.results.tree import flat_draws

FIGURES = {
    "max_r_hat": "R-hat at most {:.3f}",
    "min_ess_bulk": "bulk ESS at least {:,.0f}",
    "min_ess_tail": "tail ESS at least {:,.0f}",
    "divergences": "{:,} divergences",
    "depth_limit_hits": "{:,} hits of the depth limit",
    "min_e_bfmi": "E-BFMI at least {:.2f}",
    "surrogate_rejection_rate": "surrogate rejection rate {:.0%}",
}
Draws = Float[np.ndarray, "draw row"]


def evenly(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[np.linspace(0, len(draws) - 1, count).astype(int)]


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Result):
    """Draws of the group's values, of each subject's, and of how subjects differ.

    `tree` is the ArviZ DataTree. A row of `parameters` has the `level` 'group', 'subject',
    'spread' (an sd between subjects, on the link's scale) or 'correlation'.
    """

    tree: xr.DataTree
    checks: dict[str, Any]

    evidence = "probability"

    @property
    def coefficients(self) -> pd.DataFrame:
        return self.rows[self.rows["level"] == "group"]

    @functools.cached_property
    def draws(self) -> Draws:
        """All chains' draws, with a column for each of `rows`."""
        return flat_draws(self.tree, self.rows)

    def thinned(self, count: int) -> Draws:
        return evenly(self.draws, min(count, len(self.draws)))

    def intervals(self, function: Function, rows: pd.Index, shares: np.ndarray) -> pd.DataFrame:
        values = function(self.draws[:, rows])
        lower, upper = np.quantile(values, [0.025, 0.975], axis=0)
        table = pd.DataFrame({"estimate": values.mean(0), "lower": lower, "upper": upper})
        return table.assign(probability=np.mean(values > 0, axis=0))

    @functools.cached_property
    def _sampled(self) -> Coefficients:
        return Coefficients(self.task, self.trials, self.predictors, per_subject=True)

    @functools.cached_property
    def population(self) -> Population:
        varying = self.rows["name"][self.rows["level"] == "subject"]
        shared = set(self.coefficients["name"]) - set(varying)
        return Population(self._sampled, self.predictors, list(shared))

    def _rows_of(self, level: str, table: pd.DataFrame) -> np.ndarray:
        key = [*(KEY if level == "subject" else GROUP_KEY), "level"]
        return rows_in(self.rows, table.assign(level=level), key)

    def bind(self, trials: Trials, draws: int) -> tuple[BoundModel, Estimates]:
        """What was not sampled for a subject is drawn from the population, given what was."""
        bound, values = BoundModel(self.task, trials, self.predictors, True), self.thinned(draws)
        table, link = bound.coefficients.table, bound.coefficients.link
        group, own = self._rows_of("group", table), self._rows_of("subject", table)
        bound.coefficients.require_known(group >= 0, by_subject=False)
        estimates = values[:, np.where(own >= 0, own, group)]
        new = (own < 0) & table["name"].isin(self.rows["name"][self.rows["level"] == "subject"])
        if new.any():
            linked = link(estimates)
            linked[:, new] += self._deviations(table[new], values)
            estimates[:, new] = link.inverse(linked)[:, new]
        return bound, estimates

    def _deviations(self, new: pd.DataFrame, values: Draws) -> Float[np.ndarray, "draw new"]:
        table, link = self._sampled.table, self._sampled.link
        group, own = self._rows_of("group", table), self._rows_of("subject", table)
        known = link(values[:, own])[:, own >= 0] - link(values[:, group])[:, own >= 0]
        scales = self.population.standard(self.rows, values)
        random = np.random.default_rng(self.seed)
        return self.population.draw(new, table[own >= 0], known, scales, random)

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
