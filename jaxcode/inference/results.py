"""What fitting returns."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.inference.levels import Levels, Splits, find_levels, level_names
from jaxcode.models.model import Model
from jaxcode.parameters import Parameter, map_parameters, parameters_of
from jaxcode.tasks.task import AbstractTask


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(abc.ABC):
    """`model` is None in a loaded result whose model had parts of the user's own.

    Otherwise it computes at the `typical` values. `chosen_orders` are those that BIC chose.
    """

    model: Model | None
    name: str
    trials: Trials
    splits: Splits
    parameters: pd.DataFrame
    curves: pd.DataFrame
    pointwise: Float[np.ndarray, " trial"]
    converged: bool
    warnings: tuple[str, ...]
    seed: int
    provenance: dict[str, str]
    chosen_orders: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.model is None:
            return
        typical = self.typical
        values = typical.drop_duplicates("name", keep=False).set_index("name")["estimate"]
        known = dict.fromkeys(typical["name"], np.nan) | values.to_dict()

        def estimated(p: Parameter) -> Parameter:
            own = [known.get(k, x) for k, x in zip(p.labels, np.ravel(p.value), strict=True)]
            return p.replace(value=np.where(p.free, np.reshape(own, p.free.shape), p.value))

        model = dataclasses.replace(self.model, fitted=map_parameters(estimated, self.task))
        object.__setattr__(self, "model", model)

    @property
    def typical(self) -> pd.DataFrame:
        """A pooled fit's values, a posterior's group means, or the median of subjects' own fits."""
        table = self.parameters
        table = table[table["level"] == "group"] if "level" in table else table
        return table.groupby(["name", "condition"], as_index=False)["estimate"].median()

    @property
    def cautions(self) -> list[str]:
        """What can mislead although the checks passed."""
        chosen = (
            f"BIC chose {' and '.join(self.chosen_orders)} on these same trials, and the intervals "
            "do not allow for that choice. To avoid it, give the number of nodes beforehand."
        )
        return self.trials.cautions + [chosen] * bool(self.chosen_orders)

    @functools.cached_property
    def task(self) -> AbstractTask:
        return self.require_model().task.adapt(self.trials)

    def require_model(self) -> Model:
        if self.model is None:
            raise InputError(
                "This result's model has parts of your own. Open it with load(path, model=...)."
            )
        return self.model

    @property
    def by(self) -> str:
        """The columns that split any parameter."""
        return ", ".join(dict.fromkeys(c for columns in self.splits.values() for c in columns))

    @property
    def label(self) -> str:
        return f"{self.name} by {self.by}" if self.by else self.name

    @property
    def log_likelihood(self) -> float:
        return float(self.pointwise.sum())

    @abc.abstractmethod
    def values_for(
        self, trials: Trials, draws: int
    ) -> tuple[Levels, Float[np.ndarray, "draw cell slot"]]:
        """At most `draws` sets of parameter values for the cells of these trials."""

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "by": self.by,
            "converged": self.converged,
            "warnings": list(self.warnings),
            "cautions": self.cautions,
            "n_trials": len(self.trials),
            "n_dropped": self.trials.n_dropped,
            "n_subjects": len(self.trials.subjects),
            "simulated": self.trials.simulated,
            "log_likelihood": self.log_likelihood,
            "seed": self.seed,
            "read_with": str(self.trials.layout),
        }

    @property
    @abc.abstractmethod
    def headline(self) -> str: ...

    def _shown(self, parameters: pd.DataFrame) -> str:
        table = parameters.loc[:, (parameters != "").any()]
        shown = table.to_string(index=False, max_rows=40, float_format="{:.4g}".format)
        return "\n".join([*self.warnings[:10], self.headline, shown, *self.cautions])


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Result):
    """`units` has a row for each subject of a per-subject fit, and otherwise one row."""

    per_subject: bool
    penalised: bool
    units: pd.DataFrame
    covariances: Float[np.ndarray, "level position"]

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
        """The covariance of the estimates, in natural units."""
        free = self.parameters[~self.parameters["fixed"]]
        own = (free["subject"] == subject).to_numpy()
        names = level_names(free[own])
        return pd.DataFrame(self.covariances[own, : len(names)], names, names)

    def values_for(
        self, trials: Trials, draws: int = 1
    ) -> tuple[Levels, Float[np.ndarray, "draw cell slot"]]:
        levels = find_levels(self.task, trials, self.splits, self.per_subject)
        return levels, levels.values_from(self.parameters)[None]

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
            f"{self.n_parameters} parameters, {len(self.trials):,} trials"
        )

    def __repr__(self) -> str:
        return self._shown(self.parameters)
