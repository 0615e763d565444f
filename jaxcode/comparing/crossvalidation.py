"""Held-out log-likelihoods. A fold is a set of weights, so all folds share one compilation."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcode.data.trials import Trials, require_trials
from jaxcode.effects.coefficients import rows_in
from jaxcode.effects.predictors import By, Formulas, predictors_for
from jaxcode.errors import InputError
from jaxcode.execution.devices import device_for
from jaxcode.fitting.fitter import Fitter, Solution
from jaxcode.fitting.jobs import Jobs, Optima, solve
from jaxcode.fitting.starts import ROUGH, best_optima
from jaxcode.likelihood.bound import BoundModel
from jaxcode.models.model import Model, as_model
from jaxcode.progress import track
from jaxcode.tasks.task import AbstractTask

TOLERANCE = 1e-7
STEEPEST = 0.1
STARTS = 4
MOST_FOLDS = 1000
EVALUATIONS_A_FOLD = 250
"""Roughly, with a gradient counting as three."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """`pointwise` is each trial's log-likelihood under the fit that left its fold out."""

    trials: Trials
    fold: Int[np.ndarray, " trial"]
    pointwise: Float[np.ndarray, " trial"]
    orders: list[dict[str, Any]]
    points: list[Float[np.ndarray, " coefficient"]]
    unconverged: int

    @property
    def score(self) -> float:
        return float(self.pointwise.sum())

    @property
    def by_subject(self) -> pd.Series:
        return self.trials.totals(pd.Series(self.pointwise))

    def __repr__(self) -> str:
        failed = f"; {self.unconverged} fits have not converged" if self.unconverged else ""
        return f"Held-out log-likelihood {self.score:,.2f} over {len(self.orders)} folds{failed}"


def cross_validate(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    formulas: Formulas = None,
    folds: int = 10,
    hold_out: Literal["trials", "subjects"] = "trials",
    per_subject: bool = True,
    priors: bool = True,
    choose_orders: bool = False,
    seed: int = 0,
) -> CrossValidation:
    """Score each trial under a fit that left its fold out.

    Args:
        model, trials, by, formulas: As in `fit`.
        folds: Every `folds`-th trial of a subject is in one fold.
        hold_out: Such trials, or whole subjects from a pooled fit.
        per_subject: Fit each subject, starting from the fold's pooled fit.
        priors: Add the model's weak priors.
        choose_orders: Choose open orders in each fold by BIC, in place of the defaults.
        seed: For the starts.

    Returns:
        A `CrossValidation`, with the total `score`, and scores `by_subject` and `pointwise`.

    Example:
        >>> score = jc.cross_validate(fit.model, trials, "prior").score
    """
    model, fold = as_model(model, trials), assign_folds(trials, folds, hold_out)
    predictors = predictors_for(model, trials, by, formulas)
    fitter = Fitter(trials, predictors, False, priors, STARTS, seed)
    if not (per_subject := per_subject and hold_out == "trials" and len(trials.subjects) > 1):
        predictors.refuse_bars("Fit the folds for each subject, or compare posteriors")
    with device_for(folds * EVALUATIONS_A_FOLD * model.task.milliseconds(trials)):
        return _score(fitter, model, fold, per_subject, choose_orders)


def _score(
    fitter: Fitter, model: Model, fold: np.ndarray, per_subject: bool, choose_orders: bool
) -> CrossValidation:
    trials, numbers = fitter.trials, range(fold.max() + 1)
    if choose_orders and model.open_orders:
        training = [
            dataclasses.replace(fitter, trials=trials[fold != k], starts=8) for k in numbers
        ]
        chosen = [each.choose_orders(model).model for each in training]
    else:
        chosen = [model.with_default_orders(trials)] * len(numbers)
    alike = defaultdict(list)
    for k, each in enumerate(chosen):
        alike[tuple(each.orders.items())].append(k)

    pointwise, points, unconverged = np.zeros(len(trials)), {}, 0
    for ks in alike.values():
        bound, optima = _fit_folds(fitter, chosen[ks[0]], [fold != k for k in ks], per_subject)
        scores = bound.pointwise_by_draw(bound.estimates(optima.point))
        for k, fitted, score in zip(ks, bound.gather(optima.point), scores, strict=True):
            pointwise[fold == k], points[k] = score[fold == k], fitted
        flat = np.abs(optima.gradient).max(-1) < STEEPEST
        unconverged += int(np.sum(~(np.isfinite(optima.loss) & flat)))
    pointwise = np.where(np.isnan(pointwise), -np.inf, pointwise)
    orders = [each.orders for each in chosen]
    return CrossValidation(
        trials, fold, pointwise, orders, [points[k] for k in numbers], unconverged
    )


def assign_folds(trials: Trials, folds: int, hold_out: str) -> Int[np.ndarray, " trial"]:
    subject = require_trials(trials).subject_index
    if hold_out not in ("trials", "subjects") or not 2 <= folds <= MOST_FOLDS:
        raise InputError(f"Hold out 'trials' or 'subjects', in 2 to {MOST_FOLDS:,} folds.")
    turn = subject if hold_out == "subjects" else pd.Series(subject).groupby(subject).cumcount()
    if not np.any(turn):
        raise InputError(f"There are too few {hold_out} to hold any out.")
    return np.asarray(turn) % folds


def _fit_folds(
    fitter: Fitter, model: Model, training: Sequence[np.ndarray], per_subject: bool
) -> tuple[BoundModel, Optima]:
    """The optima are by fold and unit."""
    # Before subjects' fits the pooled ones are only starts, which the priors keep sensible.
    pooling = dataclasses.replace(fitter, penalised=fitter.penalised or per_subject)
    pooled, tolerance = pooling.bind(model), ROUGH if per_subject else TOLERANCE
    optima, _ = best_optima(pooled, training, STARTS, fitter.seed, fitter.optimiser, 1, tolerance)
    refined, _ = pooling.refine(Solution(model, pooled, optima.point[:1]), refit=False)
    if not per_subject and refined.bound is pooled:
        return pooled, optima[:, None]
    bound = dataclasses.replace(fitter, per_subject=per_subject).bind(refined.model)
    rows = rows_in(pooled.coefficients.table, bound.coefficients.table)
    starts = np.stack([bound.scatter(point[rows]) for point in optima.point])
    # A subject's folds are neighbours, so that fits of like length share a batch.
    unit, fold = np.indices((len(bound.reach), len(training))).reshape(2, -1)
    weights = np.stack([bound.blocks.weights(rows) for rows in training])
    solved = solve(
        bound, Jobs(unit, starts[fold, unit], fold, weights), TOLERANCE, fitter.optimiser
    )
    return bound, solved[np.arange(len(unit)).reshape(-1, len(training)).T]


def tune(
    model: Model, trials: Trials, setting: str, values: Sequence[Any], by: By = None, **options: Any
) -> tuple[Model, pd.DataFrame]:
    """Choose a model's setting by pooled cross-validation.

    Args:
        model, trials, by: As in `fit`.
        setting: Its name, such as 'smoothness'.
        values: The candidates.
        options: For `cross_validate`.

    Returns:
        The model with the best value, and a table of all the scores.

    Example:
        >>> best, scores = jc.tune(fit.model, trials, "noise_nodes", [2, 3])
    """
    models = [model.rebuild(**{setting: value}) for value in values]
    scores = [
        cross_validate(each, trials, by, **{"per_subject": False, **options}).score
        for each in track(models, f"Tuning {setting}", len(models))
    ]
    return models[int(np.argmax(scores))], pd.DataFrame({setting: values, "held_out": scores})
