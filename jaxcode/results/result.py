"""What a fit and a posterior have in common."""

import abc
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import GROUP_KEY, Estimates
from jaxcode.effects.predictors import Predictors
from jaxcode.effects.values import Conditions
from jaxcode.errors import InputError, listing
from jaxcode.likelihood.bound import BoundModel
from jaxcode.models.model import Model
from jaxcode.parameters import Parameter, map_parameters
from jaxcode.results import contrasts
from jaxcode.tasks.task import AbstractTask
from jaxcode.wording import as_typed


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(abc.ABC):
    """`model` is None in a loaded result whose model had parts of the user's own.

    Otherwise it computes at the `typical` values. `chosen_orders` are those that BIC chose.
    """

    model: Model | None
    name: str
    trials: Trials
    predictors: Predictors
    parameters: pd.DataFrame
    curves: pd.DataFrame
    pointwise: Float[np.ndarray, " trial"]
    converged: bool
    warnings: tuple[str, ...]
    seed: int
    provenance: dict[str, str]
    chosen_orders: Sequence[str] = ()

    evidence: ClassVar[str]
    """The column that weighs a contrast against 0."""

    def __post_init__(self) -> None:
        if self.model is None:
            return
        known = dict.fromkeys(self.typical["name"], np.nan)
        single = self.typical.drop_duplicates("name", keep=False)
        for name, term, estimate in single[["name", "term", "estimate"]].to_numpy():
            predictor = self.predictors.of(name)
            if predictor is None or term == "Intercept":
                known[name] = float(predictor.link.inverse(estimate) if predictor else estimate)

        def estimated(p: Parameter) -> Parameter:
            values = [
                known.get(k, float(x)) for k, x in zip(p.labels, np.ravel(p.value), strict=True)
            ]
            return p.replace(value=np.where(p.free, np.reshape(values, p.free.shape), p.value))

        model = dataclasses.replace(self.model, fitted=map_parameters(estimated, self.task))
        object.__setattr__(self, "model", model)

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """The `parameters` that were not fixed."""
        return self.parameters[~self.parameters["fixed"]]

    @property
    def coefficients(self) -> pd.DataFrame:
        """The `rows` that were fitted for a group or, in a per-subject fit, for a subject."""
        return self.rows

    @functools.cached_property
    def typical(self) -> pd.DataFrame:
        """A pooled fit's values, a posterior's group means, or the median of subjects' own fits."""
        medians = self.coefficients.groupby(GROUP_KEY, as_index=False)["estimate"].median()
        return medians.assign(subject="")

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
    def splits(self) -> Mapping[str, tuple[str, ...]]:
        return self.predictors.splits

    @property
    def formulas(self) -> list[str]:
        return self.predictors.texts

    @property
    def by(self) -> str:
        """The columns that split any parameter."""
        return ", ".join(dict.fromkeys(c for columns in self.splits.values() for c in columns))

    @property
    def label(self) -> str:
        formulas = f" with {'; '.join(self.formulas)}" * bool(self.formulas)
        return self.name + f" by {self.by}" * bool(self.by) + formulas

    @property
    def log_likelihood(self) -> float:
        return float(self.pointwise.sum())

    @property
    def densities(self) -> bool | None:
        """Whether the likelihood is a density, which depends on the unit. None if unknown."""
        layout = self.trials.layout
        if layout.task == "custom" and not (layout.rt or layout.out_of):
            return None
        return bool(layout.rt) or layout.task in ("estimation", "trace")

    @abc.abstractmethod
    def bind(self, trials: Trials, draws: int) -> tuple[BoundModel, Estimates]:
        """The model on these trials, and at most `draws` rows of its estimates."""

    @abc.abstractmethod
    def intervals(
        self,
        function: contrasts.Function,
        rows: pd.Index,
        shares: Float[np.ndarray, "subject output"],
    ) -> pd.DataFrame:
        """`estimate`, `lower`, `upper` and the `evidence`, of a function of these rows."""

    def _elements(self) -> Iterator[tuple[dict[str, str], Conditions, pd.DataFrame]]:
        """Each element's labels, conditions and coefficients; in a per-subject fit, by subject."""
        for name, all_rows in self.coefficients.groupby("name", sort=False):
            conditions = Conditions(str(name), self.predictors, self.trials)
            for subject, rows in all_rows.groupby("subject", sort=False):
                yield {"name": str(name), "subject": str(subject)}, conditions, rows

    @functools.cached_property
    def contrasts(self) -> pd.DataFrame:
        """Differences and ratios between a parameter's conditions, and their interactions."""
        tables = []
        for labels, conditions, rows in self._elements():
            if len(rows) > 1 and len(conditions.names) > 1:
                sides, weights = contrasts.usual_contrasts(conditions)
                figures = contrasts.contrast(conditions, rows, weights, self.intervals)
                tables.append(figures.join(sides).assign(**labels))
        return _joined(tables, [*contrasts.LABELS, *contrasts.FIGURES, self.evidence])

    def contrast(self, name: str, weights: Mapping[str, float]) -> pd.DataFrame:
        """A weighted sum of a parameter's values, with any numbers in its formula at their means.

        Args:
            name: The parameter, or an element such as `"noise[55]"`.
            weights: By condition, as `contrasts` names them.

        Returns:
            The sum as `difference`, and the same sum of logs as `ratio`, each with its 95%
            interval. There is one row, or in a per-subject fit one for each subject.

        Example:
            >>> skewed = fit.contrast("noise[10]", {"upward": 0.5, "downward": 0.5, "uniform": -1})
        """
        tables = [
            contrasts.contrast(
                conditions, rows, contrasts.weights_of(conditions, weights), self.intervals
            ).assign(**labels)
            for labels, conditions, rows in self._elements()
            if labels["name"] == name
        ]
        if not tables:
            raise InputError(f"'{name}' is none of {listing(self.coefficients['name'].unique())}.")
        return _joined(tables, [*contrasts.LABELS[:2], *contrasts.FIGURES, self.evidence])

    @functools.cached_property
    def effects(self) -> pd.DataFrame:
        """Each parameter that has a formula, in natural units, along each of its columns."""
        tables = [
            table.assign(**labels)
            for labels, conditions, rows in self._elements()
            if self.predictors.of(labels["name"]) and len(conditions.frame.columns)
            for table in contrasts.effects(conditions, rows, self.intervals)
        ]
        return _joined(tables, contrasts.EFFECT_COLUMNS).dropna(subset="value")

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "by": self.by,
            "formulas": self.formulas,
            "converged": self.converged,
            "warnings": list(self.warnings),
            "cautions": self.cautions,
            "n_trials": self.trials.n_trials,
            "n_dropped": self.trials.n_dropped,
            "n_subjects": len(self.trials.subjects),
            "simulated": self.trials.simulated,
            "log_likelihood": self.log_likelihood,
            "densities": self.densities,
            "seed": self.seed,
            "read_with": str(self.trials.layout),
        }

    @property
    @abc.abstractmethod
    def headline(self) -> str: ...

    @property
    def links(self) -> list[str]:
        """The scale of each formula's coefficients, in words."""
        return [
            f"The terms of {target} are on the {predictor.link.name} scale."
            for target, predictor in self.predictors.formulas.items()
            if predictor.link.name != "identity"
        ]

    def _shown(self, parameters: pd.DataFrame) -> str:
        table = parameters.loc[:, (parameters != "").any()]
        shown = table.to_string(index=False, max_rows=40, float_format="{:.4g}".format)
        warnings, cautions = (map(as_typed, x) for x in (self.warnings[:10], self.cautions))
        return "\n".join([*warnings, self.headline, shown, *self.links, *cautions])


def _joined(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    return (
        pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
    )
