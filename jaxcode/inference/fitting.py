"""`fit`: maximum likelihood, or the posterior mode under the model's weak priors."""

import numpy as np
import optax
import pandas as pd

from jaxcode.data.trials import Trials
from jaxcode.inference.curvature import measure
from jaxcode.inference.estimates import tabulate
from jaxcode.inference.levels import By
from jaxcode.inference.optimise import Optimiser
from jaxcode.inference.results import Fit
from jaxcode.inference.search import Fine, Found, Search
from jaxcode.inference.verdicts import judge
from jaxcode.models.model import Model, as_model
from jaxcode.progress import working
from jaxcode.runtime import provenance
from jaxcode.tasks.task import AbstractTask

COARSE_GRID = "The log-likelihood still moves when the finest allowed grid is doubled."


def fit(
    model: Model | AbstractTask,
    trials: Trials,
    by: By = None,
    *,
    per_subject: bool = False,
    priors: bool = False,
    starts: int = 8,
    seed: int = 0,
    optimiser: optax.GradientTransformation | None = None,
    max_steps: int = 5000,
) -> Fit:
    """Fit a model to everyone's trials together, or to each subject's.

    `by="prior"` splits the model's usual parameters by that column, and `by="noise:prior"` splits
    one. `priors=True` adds the model's priors. `optimiser` is any Optax optimiser, in place of
    L-BFGS. More starts than `starts` are tried when these disagree.
    """
    model = as_model(model)
    search = Search(trials, by, per_subject, priors, starts, seed, Optimiser(optimiser, max_steps))
    if not per_subject:
        trials.require_one_direction()
    with working(f"Fitting {model.title}"):
        return conclude(*search.run(model), seed, list(model.open_orders))


def conclude(
    found: Found, fine: Fine, seed: int, chosen_orders: list[str], with_curves: bool = True
) -> Fit:
    """Check an optimum and measure its uncertainty."""
    problem, levels = found.problem, found.problem.levels
    curvature = measure(problem, found.points)
    verdicts = judge(problem, found.points, curvature)
    for unit in np.flatnonzero(~fine):
        own = verdicts[unit]
        verdicts[unit] = own._replace(
            converged=False, notes=[COARSE_GRID] * own.converged + own.notes
        )
    parameters, covariances, curves = tabulate(problem, found.points, verdicts, with_curves)

    log_likelihood = np.bincount(levels.unit_of_trial, curvature.pointwise)
    units = pd.DataFrame(
        {
            "subject": problem.trials.subjects if problem.per_subject else [""],
            "n_trials": np.bincount(levels.unit_of_trial),
            "n_parameters": problem.sizes,
            "log_likelihood": log_likelihood,
            "bic": levels.charges - 2 * log_likelihood,
            "converged": [verdict.converged for verdict in verdicts],
            "notes": [" ".join(verdict.notes) for verdict in verdicts],
        }
    )
    warnings = _subject_warnings(units) if problem.per_subject else verdicts[0].notes
    return Fit(
        model=found.model,
        name=found.model.title,
        trials=problem.trials,
        splits=problem.splits,
        parameters=parameters,
        curves=curves,
        pointwise=curvature.pointwise,
        converged=bool(units["converged"].all()),
        warnings=tuple(warnings),
        seed=seed,
        provenance=provenance(),
        per_subject=problem.per_subject,
        penalised=problem.penalised,
        chosen_orders=chosen_orders,
        units=units,
        covariances=covariances,
    )


def _subject_warnings(units: pd.DataFrame) -> list[str]:
    failures = int((~units["converged"]).sum())
    noted = units[units["notes"] != ""].sort_values("converged", kind="stable")
    return [f"{failures} of {len(units)} subjects' fits have not converged."] * bool(failures) + [
        f"Subject {subject}: {notes}" for subject, notes in noted[["subject", "notes"]].to_numpy()
    ]
