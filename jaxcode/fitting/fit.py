"""`fit`: maximum likelihood, or the posterior mode under the model's weak priors."""

import numpy as np
import optax
import pandas as pd

from jaxcode.data.trials import Trials
from jaxcode.effects.predictors import By, Formulas, predictors_for
from jaxcode.execution.devices import device_for, provenance
from jaxcode.fitting.estimates import tabulate
from jaxcode.fitting.fitter import Fitter
from jaxcode.fitting.jobs import EVALUATIONS_A_FIT
from jaxcode.fitting.optimise import Optimiser
from jaxcode.fitting.verdicts import judge
from jaxcode.likelihood.grids import COARSE_GRID
from jaxcode.likelihood.scores import scores_at
from jaxcode.models.model import Model, as_model
from jaxcode.progress import working
from jaxcode.results.fit import Fit
from jaxcode.tasks.task import AbstractTask

NO_POPULATION = "Use sample, or fit each subject apart with --per-subject"


def fit(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    formulas: Formulas = None,
    per_subject: bool = False,
    priors: bool = False,
    starts: int = 8,
    seed: int = 0,
    optimiser: optax.GradientTransformation | None = None,
    max_steps: int = 5000,
) -> Fit:
    """Fit a model to everyone's trials together, or to each subject's.

    Args:
        model: A named model, or a task of your own.
        trials: From `read_trials`.
        by: `"prior"` splits the model's main parameters by that column, and `"noise:prior"`
            splits one. A list gives several rules.
        formulas: One text such as `"noise ~ log(contrast)"`, or a list of them.
        per_subject: Fit each subject apart.
        priors: Add the model's weak priors to the likelihood.
        starts: The starts in each round. More rounds follow when they disagree.
        seed: For the starts.
        optimiser: Any Optax optimiser, in place of BFGS.
        max_steps: The most evaluations from each start.

    Returns:
        A `Fit`. Read `converged` and `warnings` before its `parameters`.

    Example:
        >>> fit = jc.fit(jc.models.constant(trials.range), trials, formulas="noise ~ prior")
        >>> list(fit.parameters["term"])
        ['Intercept', 'prior[uniform]', 'prior[upward]']
    """
    model = as_model(model, trials)
    predictors = predictors_for(model, trials, by, formulas)
    fitter = Fitter(
        trials, predictors, per_subject, priors, starts, seed, Optimiser(optimiser, max_steps)
    )
    if not per_subject:
        predictors.refuse_bars(NO_POPULATION)
        trials.require_one_direction()
    with working(f"Fitting {model.title}"):
        return run_fit(fitter, model)


def run_fit(fitter: Fitter, start: Model, with_curves: bool = True) -> Fit:
    """Find an optimum, check it and measure its uncertainty."""
    with device_for(EVALUATIONS_A_FIT * start.task.milliseconds(fitter.trials)):
        return _fit(fitter, start, with_curves)


def _fit(fitter: Fitter, start: Model, with_curves: bool) -> Fit:
    (model, bound, points, _, surface, _), fine_enough = fitter.run(start)
    coefficients, scores = bound.coefficients, scores_at(bound, points)
    assert surface is not None
    verdicts = judge(surface, scores)
    for unit in np.flatnonzero(~fine_enough):
        notes = [COARSE_GRID] * verdicts[unit].converged + verdicts[unit].notes
        verdicts[unit] = verdicts[unit]._replace(converged=False, notes=notes)
    parameters, covariances, curves = tabulate(bound, points, verdicts, with_curves)

    log_likelihood = np.bincount(coefficients.unit_of_trial, scores.pointwise)
    units = pd.DataFrame(
        {
            "subject": bound.trials.subjects if bound.per_subject else [""],
            "n_trials": np.bincount(coefficients.unit_of_trial, bound.trials.weight).astype(int),
            "n_parameters": coefficients.sizes,
            "log_likelihood": log_likelihood,
            "bic": coefficients.charges - 2 * log_likelihood,
            "converged": [verdict.converged for verdict in verdicts],
            "notes": [" ".join(verdict.notes) for verdict in verdicts],
        }
    )
    return Fit(
        model=model,
        name=model.title,
        trials=bound.trials,
        predictors=bound.predictors,
        parameters=parameters,
        curves=curves,
        pointwise=scores.pointwise,
        converged=bool(units["converged"].all()),
        warnings=tuple(_subject_warnings(units) if bound.per_subject else verdicts[0].notes),
        seed=fitter.seed,
        provenance=provenance(),
        per_subject=bound.per_subject,
        penalised=bound.penalised,
        chosen_orders=list(start.open_orders),
        units=units,
        covariances=covariances,
    )


def _subject_warnings(units: pd.DataFrame) -> list[str]:
    failures = int((~units["converged"]).sum())
    noted = units[units["notes"] != ""].sort_values("converged", kind="stable")
    return [f"{failures} of {len(units)} subjects' fits have not converged."] * bool(failures) + [
        f"Subject {subject}: {notes}" for subject, notes in noted[["subject", "notes"]].to_numpy()
    ]
