"""The page of one fit or one posterior."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxcode.analysis import encodings
from jaxcode.analysis.checks import predictive_checks
from jaxcode.analysis.observers import observer_profile, observers_of
from jaxcode.analysis.psychometric import psychometric
from jaxcode.comparing.loo import loo_warnings
from jaxcode.errors import InputError
from jaxcode.progress import working
from jaxcode.report.conditions import by_own_level, in_reading_order
from jaxcode.report.effects import effect_sections
from jaxcode.report.figures import (
    AXES,
    plot_chains,
    plot_checks,
    plot_curves,
    plot_profile,
    where_shown,
)
from jaxcode.report.learning import learning_sections
from jaxcode.report.methods import methods
from jaxcode.report.page import SIMULATED, Page, Section
from jaxcode.results.fit import Fit
from jaxcode.results.posterior import Posterior
from jaxcode.results.result import Result
from jaxcode.tasks.comparison import Comparison

LEADS = ("effects", "conditions", "checks", "curves")
"""The figures that a report may open with, by preference."""
DENSITIES = (
    "The log-likelihood sums densities, not probabilities. It changes with the responses' unit, "
    "and can be above 0."
)
MOST_CELLS = 200
GOOD, ROUGH = 0.85, 0.5
"""The least shares of observed summaries that lie within the range of the simulated ones."""
SLOPE_PRIORS = (
    "A formula's value at its columns' means has the prior below. A slope's prior is normal, with "
    "one unit of the link's scale for each sd of its column."
)


def _share_inside(checks: pd.DataFrame) -> float:
    return float(checks["observed"].between(checks["lower"], checks["upper"]).mean())


def goodness(checks: pd.DataFrame) -> str:
    share, gap = _share_inside(checks), (checks["observed"] - checks["predicted"]).abs()
    worst = checks.loc[(gap / (checks["upper"] - checks["lower"] + gap.mean())).fillna(0).idxmax()]
    verdict = "misses the data systematically"
    if share >= ROUGH:
        verdict = "reproduces the data well" if share >= GOOD else "follows the data only roughly"
    place = f"{worst['axis']} {worst['x']:.3g}" * (worst["axis"] != "condition")
    where = ", ".join(filter(None, [place, worst["condition"]]))
    return (
        f"The model {verdict}: {share * len(checks):.0f} of {len(checks)} observed summaries lie "
        f"within the 95% range of its simulations. The clearest gap is in {worst['check']}: "
        f"{worst['observed']:.3g} observed against {worst['predicted']:.3g} predicted"
        + (f", at {where}." if where else ".")
    )


def large_noise(result: Result) -> list[str]:
    task = result.task
    if not (isinstance(task, Comparison) and task.p.used):
        return []
    share = encodings.typical_noise(result)
    text = (
        f"The noise is typically {share:.0%} of the stimulus range, too large for the small-noise "
        "reading. The curves describe the choices, but the prior that they imply need not be the "
        "subjects' own. The exact observer (--model bayesian) makes no such approximation."
    )
    return [text] * (share > encodings.MOST_NOISE)


def footer(result: Result) -> str:
    return (
        f"Seed {result.seed}. " + ", ".join(f"{k} {x}" for k, x in result.provenance.items()) + "."
    )


def source(result: Result) -> str:
    options = str(result.trials.layout)
    return f"Read {result.trials!r}" + f" Options: {options}" * bool(options)


@working("Checking the result")
def result_page(
    result: Result, prior: Posterior | None = None, loo: pd.DataFrame | None = None
) -> Page:
    """The report on one fit or posterior.

    Args:
        result: From `fit`, `sample` or `load`.
        prior: From `sample_prior`, to show what the priors alone predict.
        loo: From `loo`.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> figure = jc.report.result_page(fit)["curves"].figure
    """
    findings = [SIMULATED] * result.trials.simulated + [result.headline + "."]
    findings += [DENSITIES] * bool(result.densities)
    cautions = [*result.warnings] * result.converged + result.cautions
    sections = list(_estimates(result))
    if result.model is not None and np.isfinite(result.log_likelihood):
        cautions += large_noise(result)
        try:
            checks = predictive_checks(result)
            (findings if _share_inside(checks) >= ROUGH else cautions).append(goodness(checks))
            sections.append(_checks("checks", "Observed and predicted", checks))
            if prior:
                title = "What the priors alone predict"
                section = _checks("prior_checks", title, predictive_checks(prior))
                sections.append(dataclasses.replace(section, table=None))
        except InputError as error:
            cautions.append(f"A predictive check could not be simulated. {error}")
        sections += [
            *_psychometric(result),
            *learning_sections(result),
            *_observer(result, cautions),
        ]
    if loo is not None:
        se = loo["elpd"].std() * np.sqrt(len(loo))
        findings.append(f"Leave-one-out log-likelihood: {loo['elpd'].sum():,.1f} ± {se:.1f}.")
        cautions += loo_warnings(loo)
    sections += _details(result)
    sections.append(Section("methods", "Methods", methods(result)))
    drawn = {section.name for section in sections if section.figure}
    lead = next((name for name in LEADS if name in drawn), None)
    alarms = () if result.converged else result.warnings
    kind = "Posterior" if isinstance(result, Posterior) else "Fit"
    return Page(
        f"{kind} of {result.label}",
        findings,
        sections,
        cautions,
        alarms,
        footer(result),
        source(result),
        lead,
    )


def _checks(name: str, title: str, checks: pd.DataFrame) -> Section:
    text = "Bands hold 95% of the same summary in 100 simulations of these trials."
    if checks["check"].str.endswith("quantile").any():
        text += " From the bottom up, times are the 10, 30, 50, 70 and 90% quantiles."
    accuracy = checks.query("check == 'accuracy' and axis == 'set size'")
    shown = accuracy.rename(columns={"x": "set_size"}).drop(columns=["check", "axis"])
    if (slopes := checks["check"] == "slope").any():
        text += " A slope is of estimate on stimulus, averaged over subjects."
        shown = checks[slopes].drop(columns=["x", "axis"])
    return Section(name, title, text, plot_checks(checks), shown if len(shown) else None, checks)


def _estimates(result: Result) -> Iterator[Section]:
    table = in_reading_order(result.parameters)
    if isinstance(result, Posterior):
        text = (
            "Posterior means, standard deviations and 95% intervals. A spread is the sd between "
            "subjects of the log of a positive parameter, or of the logit of a bounded one."
        )
        text = " ".join([text, *result.links])
        yield Section(
            "parameters", "Parameters", text, None, table[table["level"] != "subject"], table
        )
    else:
        pooled = len(result.trials.subjects) > 1 and not (table["subject"] != "").any()
        text = "Standard errors and 95% intervals come from the curvature."
        text += " They are clustered by subject, and the intervals use Student's t." * pooled
        yield Section("parameters", "Parameters", " ".join([text, *result.links]), None, table)
    yield from effect_sections(result)
    if len(result.curves) and np.isfinite(result.curves["value"]).all():
        text = "Bands, where the data determine them, are 95% intervals."
        text = "A line for each subject." if getattr(result, "per_subject", False) else text
        if not result.curves["curve"].isin(list(AXES)).all():
            text += " Low histograms show where the stimuli lie."
        if any(each.numbers for each in result.predictors.formulas.values()):
            text += " A formula is at its mean over each condition's trials."
        layout = result.trials.layout
        if not (layout.time or layout.rt) and result.curves["curve"].map(AXES).eq("time").any():
            text += " With no times in the data, only the end of a time course is measured."
        yield Section("curves", "Curves", text, plot_curves(result), data=result.curves)


def _psychometric(result: Result) -> Iterator[Section]:
    trials, task = result.trials, result.task
    if trials.layout.task != "comparison" or task.histories(trials) or not result.converged:
        return
    cells = result.curves.drop_duplicates(["subject", "condition"])
    if len(result.coefficients) and len(cells) <= MOST_CELLS:
        text = (
            "The pse is the value of the first option at which it is chosen half the time, and the "
            "jnd is half the distance from 25% to 75%. The other option is at the reference."
        )
        yield Section("psychometric", "Equality and threshold", text, table=psychometric(result))


def _observer(result: Result, cautions: list[str]) -> Iterator[Section]:
    if not (result.converged and observers_of(result.task)):
        return
    try:
        profile = observer_profile(result)
    except InputError as error:
        cautions.append(str(error))
        return
    text = (
        "At the longest exposure. Repulsion is the bias of the same encoder under a flat prior. "
        "Precision is relative to the whole stimulus space, so across studies compare these curves."
    )
    figure = plot_profile(
        by_own_level(where_shown(profile, result), result), result.trials.layout.scale
    )
    yield Section("observer", "The observer", text, figure, data=profile)


def _details(result: Result) -> Iterator[Section]:
    if isinstance(result, Posterior):
        yield Section(
            "chains", "Chains", "The quantities that mix most slowly.", plot_chains(result)
        )
    if isinstance(result, Fit) and result.per_subject:
        yield Section("subjects", "Subjects", table=result.units)
    if result.model is not None and getattr(result, "penalised", True):
        spreads = isinstance(result, Posterior) and result.checks["spread_prior"]
        text = f"Each spread between subjects: {spreads}. " if spreads else ""
        text += SLOPE_PRIORS * bool(result.formulas)
        yield Section("priors", "Priors", text, table=result.model.parameters[["name", "prior"]])
    if len(dropped := result.trials.dropped):
        totals = dropped.groupby("reason", as_index=False).agg(
            trials=("trials", "sum"), subjects=("subject", "size")
        )
        yield Section("left_out", "Rows left out", table=totals, data=dropped)
