"""The paper's whole analysis."""

import dataclasses
from typing import Any

import pandas as pd

from jaxcode import models
from jaxcode.analysis import choices, encodings
from jaxcode.comparing.compare import Comparison, compare
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError
from jaxcode.execution.threads import after_the_first
from jaxcode.fitting.fit import fit
from jaxcode.observers.small_noise import MOST_NODES
from jaxcode.progress import track
from jaxcode.results.fit import Fit

NAMES = ("constant", "noise", "transform", "general", "efficient")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """`efficient` and `general` are the fits that the tables describe."""

    comparison: Comparison
    efficient: Fit
    general: Fit
    subjects: Fit
    tables: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        return repr(self.comparison)


def condition_column(trials: Trials, by: str | None = None) -> str | None:
    """The column named, or else `prior`, if it tells any trials apart."""
    by = by or trials.table.find("prior")
    return by if by and len(set(trials.condition(by))) > 1 else None


def fit_all(trials: Trials, by: str | None = None, seed: int = 0, **settings: Any) -> list[Fit]:
    """The five models, homogeneous and then split `by` a column. All share one compilation."""
    if trials.layout.task != "comparison" or trials.layout.period:
        raise InputError("This analysis is of comparisons on an interval. Use compare instead.")
    trials, jobs = trials.grouped_by(by) if by else trials, []
    for name in NAMES:
        own = {k: x for k, x in settings.items() if k in models.RECIPES[name].settings}
        model = models.for_trials(name, trials, **own, capacity=MOST_NODES)
        jobs += [(model, split) for split in dict.fromkeys([None, by])]
    fits = after_the_first(lambda job: fit(job[0], trials, job[1], seed=seed), jobs)
    return list(track(fits, "Fitting", len(jobs)))


def pooled_tables(efficient: Fit, general: Fit) -> dict[str, pd.DataFrame]:
    p = efficient.parameters.set_index("name")["estimate"]["p"]
    return {
        "choice_curve": choices.choice_curve(efficient),
        "decision_weights": choices.decision_weights(efficient),
        "implied_prior": encodings.implied_prior(efficient),
        "law_of_perception": encodings.law_of_perception(general, float(p)),
        "thresholds": encodings.thresholds(efficient),
        "performance_ratios": choices.performance_ratios(efficient),
        "magnitude_effect": choices.magnitude_effect(efficient),
    }


def analyze(
    trials: Trials,
    by: str | None = None,
    *,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    **options: Any,
) -> Analysis:
    """The paper's whole analysis: five models, homogeneous and split, and its tables.

    Args:
        trials: Comparisons on an interval.
        by: The column of conditions. By default `prior`, if there is one.
        seed: For the starts and the selection.
        settings: For the models that have them.
        options: For `compare`.

    Returns:
        An `Analysis`, with the `comparison`, the main fits and the `tables`.

    Example:
        >>> analysis = jc.analysis.analyze(trials, settings={"noise_nodes": 3})
    """
    by, settings = condition_column(trials, by), settings or {}
    if unknown := set(settings) - set(models.RECIPES["general"].settings):
        raise InputError(f"The comparison models have no setting '{min(unknown)}'.")
    fits = fit_all(trials, by, seed, **settings)
    split = [each.label for each in fits if each.by]
    families = {"homogeneous": list(NAMES), f"{by}-specific": split} if by else None
    comparison = compare(fits, families=families, seed=seed, **options)
    last = {each.name: each for each in fits}
    efficient, general = last["efficient"], last["general"]
    model = efficient.require_model().sharing(4)
    subjects = fit(model, efficient.trials, by, per_subject=True, priors=True, seed=seed)
    tables = pooled_tables(efficient, general)
    tables["subject_summary"] = encodings.subject_summary(subjects)
    return Analysis(comparison, efficient, general, subjects, tables)
