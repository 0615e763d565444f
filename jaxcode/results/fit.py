"""What fitting returns."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from jaxtyping import Float

from jaxcode.data.trials import Trials
from jaxcode.effects.clustering import UNCLUSTERED, degrees_of_freedom
from jaxcode.effects.coefficients import Estimates, display_names
from jaxcode.likelihood.bound import BoundModel
from jaxcode.parameters import parameters_of
from jaxcode.results.contrasts import Function
from jaxcode.results.result import Result


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Result):
    """The best estimates, with their uncertainty and the checks that they passed.

    `parameters` has a row for each value, or with a `term` for each coefficient of a formula, on
    its link's scale. `units` has a row for each subject of a per-subject fit, and otherwise one.
    """

    per_subject: bool
    penalised: bool
    units: pd.DataFrame
    covariances: Float[np.ndarray, "coefficient position"]

    evidence = "p_value"

    @property
    def n_parameters(self) -> int:
        return int(self.units["n_parameters"].sum())

    @property
    def bic(self) -> float:
        return float(self.units["bic"].sum())

    @property
    def method(self) -> str:
        smoothed = self.model and any(p.smoothing for p in parameters_of(self.model.task))
        plain = "maximum likelihood" + ", with smoothing priors" * bool(smoothed)
        return "maximum a posteriori" if self.penalised else plain

    def covariance(self, subject: str = "") -> pd.DataFrame:
        """The covariance of the estimates, of one `subject` in a per-subject fit."""
        chosen = (self.rows["subject"] == subject).to_numpy()
        names = display_names(self.rows[chosen])
        return pd.DataFrame(self.covariances[chosen, : len(names)], names, names)

    def bind(self, trials: Trials, draws: int = 1) -> tuple[BoundModel, Estimates]:
        bound = BoundModel(self.task, trials, self.predictors, self.per_subject)
        return bound, bound.coefficients.look_up(self.rows)[None]

    @functools.cached_property
    def _positions(self) -> pd.Series:
        return self.rows.groupby("subject").cumcount()

    def intervals(self, function: Function, rows: pd.Index, shares: np.ndarray) -> pd.DataFrame:
        """By the delta method. An output that needs an undetermined estimate has no interval."""
        centre, se = self.rows.loc[rows, ["estimate", "se"]].to_numpy(float).T
        known = np.isfinite(se)
        steps = np.diag(1e-5 * np.where(known, se, np.abs(centre) + 1e-300))
        slopes = (function(centre + steps) - function(centre - steps)).T / (2 * steps.diagonal())
        covariance = self.covariances[np.ix_(rows, self._positions[rows])]
        variance = np.sum(slopes @ np.nan_to_num(covariance) * slopes, axis=1)
        sd = np.where(slopes[:, ~known].any(1), np.nan, np.sqrt(variance.clip(1e-300)))
        freedom = UNCLUSTERED if self.per_subject else degrees_of_freedom(shares)
        value, reach = function(centre[None])[0], scipy.special.stdtrit(freedom, 0.975) * sd
        table = pd.DataFrame({"estimate": value, "lower": value - reach, "upper": value + reach})
        return table.assign(p_value=2 * scipy.special.stdtr(freedom, -np.abs(value) / sd))

    @property
    def summary(self) -> dict[str, Any]:
        return super().summary | {
            "n_parameters": self.n_parameters,
            "bic": self.bic,
            "per_subject": self.per_subject,
            "method": self.method,
            **(self.model.orders if self.model else {}),
        }

    @property
    def headline(self) -> str:
        return (
            f"{self.label}: log-likelihood {self.log_likelihood:,.2f}, BIC {self.bic:,.1f}, "
            f"{self.n_parameters} parameters, {self.trials.n_trials:,} trials"
        )

    def __repr__(self) -> str:
        return self._shown(self.parameters)
