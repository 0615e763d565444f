"""What a design can determine, from its expected Fisher information."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float, Int

from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import GROUP_KEY, display_names, rows_in
from jaxcode.effects.predictors import By, Formulas
from jaxcode.errors import InputError, listing
from jaxcode.fitting.identifiability import (
    find_weaknesses,
    group_information,
    null_space,
    root_of_inverse,
    standard_errors_of_estimates,
)
from jaxcode.likelihood.scores import scores_at
from jaxcode.models.model import as_model
from jaxcode.results.posterior import Posterior
from jaxcode.results.predicting import Source, bind_typical, trials_of
from jaxcode.results.result import Result

SIMULATED_TRIALS = 300_000
MOST_REPLICATES = 300


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Information:
    """What a design is expected to tell about parameters that have these values.

    `by_subject` is in coordinates, in which subjects deviate with covariance root·rootᵀ.
    `slopes` turns the group's coordinates into its estimates.
    """

    coefficients: pd.DataFrame
    by_subject: Float[np.ndarray, "subject position position"]
    root: Float[np.ndarray, "subject position z"]
    group_row: Int[np.ndarray, "subject position"]
    slopes: Float[np.ndarray, "coefficient coefficient"]
    trials: float

    def total(self, subjects: float | None = None, trials: float | None = None) -> np.ndarray:
        """About the group's coordinates."""
        each = self.by_subject * (trials or self.trials) / self.trials
        total = group_information(each, self.root, self.group_row, len(self.coefficients))
        return total * (subjects or len(each)) / len(each) + np.diag(
            self.coefficients["smoothing"] * 1.0
        )

    def errors(self, subjects: float | None = None, trials: float | None = None) -> np.ndarray:
        """Standard errors with this many subjects, and this many trials for each."""
        total, null = self.total(subjects, trials), null_space(self.total())
        return standard_errors_of_estimates(self.slopes, root_of_inverse(total, null), null)

    @property
    def table(self) -> pd.DataFrame:
        return self.coefficients[[*GROUP_KEY, "value"]].assign(se=self.errors())

    @property
    def n_undetermined(self) -> int:
        return null_space(self.total()).shape[1]

    @property
    def statements(self) -> list[str]:
        return [
            each.describe(display_names(self.coefficients))
            for each in find_weaknesses(self.total())
        ]

    def needed(self, name: str, se: float) -> dict[str, float]:
        """The subjects, or else the trials for each, that give a parameter this standard error."""
        if name not in (names := display_names(self.coefficients)) or not se > 0:
            raise InputError(f"A target is a standard error above 0 for one of {listing(names)}.")

        def least(what: str) -> float:
            def excess(log_count: float) -> float:
                return self.errors(**{what: np.exp(log_count)})[names.index(name)] - se

            if not excess(16) < 0:
                return np.inf
            return 1.0 if excess(0) < 0 else np.ceil(np.exp(scipy.optimize.brentq(excess, 0, 16)))

        return {"subjects": float(least("subjects")), "trials": float(least("trials"))}

    def __repr__(self) -> str:
        return "\n".join([*self.statements, self.table.to_string(index=False)])


def identifiability(
    source: Source,
    trials: Trials | None = None,
    by: By = None,
    *,
    formulas: Formulas = None,
    spread: float | None = None,
    seed: int = 0,
) -> Information:
    """What a design is expected to determine, if responses follow a source.

    Args:
        source: A result, or a model at its own values.
        trials: The design. By default the result's own trials.
        by, formulas: For a model, as in `fit`. A result brings its own.
        spread: The sd between subjects, so for a positive parameter of its log. By default a
            posterior's own estimates, and otherwise 0.
        seed: For the simulated responses.

    Returns:
        An `Information`, with a `table` of standard errors, `statements` and `needed(name, se)`.

    Example:
        >>> needed = jc.analysis.identifiability(fit).needed("p", se=0.01)
    """
    trials = trials_of(source, trials)
    if not isinstance(source, Result):
        model = as_model(source, trials)
        source = dataclasses.replace(model, fitted=model.at_values(trials))
    pooled, estimates = bind_typical(source, trials, by, formulas)
    subjects = dataclasses.replace(pooled, per_subject=True, merge=False)
    group = pooled.coefficients
    row = rows_in(group.table, subjects.coefficients.table)
    width = subjects.coefficients.sizes.max()
    points = subjects.scatter(group.coordinates(estimates)[row])
    count, information = min(MOST_REPLICATES, -(-SIMULATED_TRIALS // len(trials))), np.zeros(())
    for responses in pooled.simulations(estimates[None], count, seed):
        information = (
            information + scores_at(subjects.with_response(responses), points, 50).information
        )
    root = (spread or 0.0) * np.eye(width)[None]
    if spread is None and isinstance(source, Posterior):
        scales = source.population.standard(source.rows, source.draws.mean(0, keepdims=True))[0]
        root = np.asarray(source.population.stacked(subjects.coefficients).root(scales))
    slope = group.link.slope(group.link(estimates))
    return Information(
        group.table.assign(value=estimates),
        information[:, :width, :width] / count,
        root,
        subjects.scatter(row)[:, :width].astype(int),
        slope[:, None] * group.scaling().toarray() * group.column("step"),
        trials.n_trials / len(trials.subjects),
    )


def plan(
    information: Information,
    subjects: Sequence[int] | None = None,
    trials: Sequence[int] | None = None,
) -> pd.DataFrame:
    """Expected standard errors at other sizes of a design.

    Args:
        information: From `identifiability`.
        subjects, trials: The numbers of subjects, and of trials for each. By default from a quarter
            of the design's to four times.

    Returns:
        A row for each parameter and size.

    Example:
        >>> sizes = jc.analysis.plan(jc.analysis.identifiability(fit), subjects=[10, 20])
    """
    factors = np.array([0.25, 0.5, 1, 2, 4])
    names = information.coefficients[GROUP_KEY]
    tables = [
        names.assign(subjects=int(people), trials=int(each), se=information.errors(people, each))
        for people in subjects or np.unique(np.ceil(factors * len(information.by_subject)))
        for each in trials or np.unique(np.ceil(factors * information.trials))
    ]
    return pd.concat(tables, ignore_index=True)


def compare_designs(source: Source, designs: Mapping[str, Trials], **options: Any) -> pd.DataFrame:
    """Expected standard errors under each of several designs.

    Args:
        source: A result, or a model at its own values.
        designs: By name.
        options: For `identifiability`.

    Returns:
        A row for each design and parameter, with its `se` and its ratio to the best.

    Example:
        >>> table = jc.analysis.compare_designs(fit, {"all": trials, "half": trials[::2]})
    """
    tables = [
        identifiability(source, design, **options).table.assign(design=name, trials=design.n_trials)
        for name, design in designs.items()
    ]
    table = pd.concat(tables, ignore_index=True)
    best = table.groupby(GROUP_KEY)["se"].transform("min")
    return table.assign(relative_se=table["se"] / best)
