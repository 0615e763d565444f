"""The page of one fit or one posterior."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcode.analysis import encodings
from jaxcode.analysis.checks import predictive_checks
from jaxcode.analysis.conditions import condition_labels
from jaxcode.analysis.observers import observer_profile, observers_of
from jaxcode.comparing.loo import loo_warnings
from jaxcode.errors import InputError
from jaxcode.progress import working
from jaxcode.report.drawing import (
    DOTS,
    legend,
    lines,
    mark_stimuli,
    palette,
    panels,
    styled,
    use_scale,
)
from jaxcode.report.effects import effect_sections
from jaxcode.report.learning import learning_sections
from jaxcode.report.page import SIMULATED, Page, Section
from jaxcode.results.diagnostics import quantities
from jaxcode.results.fit import Fit
from jaxcode.results.posterior import Posterior
from jaxcode.results.result import Result
from jaxcode.tasks.comparison import Comparison

AXES = dict.fromkeys(("precision", "value", "bound", "clock"), "time") | {"weight": "lag"}
"""Of the curves that do not run over the stimuli."""
GOOD, ROUGH = 0.85, 0.5
"""The least shares of observed summaries that lie within the range of the simulated ones."""
SLOPE_PRIORS = (
    "A formula's value at its columns' means has the prior below. A slope's prior is normal, with "
    "one unit of the link's scale for each sd of its column."
)


@styled
def plot_curves(result: Result, names: tuple[str, ...] | None = None) -> Figure:
    """Draw a result's curves.

    Args:
        result: A fit or a posterior.
        names: The curves to draw. By default all.

    Returns:
        A figure with 95% bands, or for a per-subject fit a thin line for each subject.

    Example:
        >>> figure = jc.report.plot_curves(fit, ("noise",))
    """
    curves, trials = result.curves, result.trials
    names = names or tuple(curves["curve"].unique())
    curves = curves[curves["curve"].isin(names)]
    figure, axes = panels([""] * len(names))
    colours = palette(curves["condition"])
    labels = condition_labels(result, trials) if result.model else np.full(len(trials), "")
    for own, name in zip(axes, names, strict=False):
        table = curves[curves["curve"] == name]
        table = table if name in AXES else _where_shown(table, result)
        if name not in ("bias", "value") and (table["value"] >= 0).all():
            table = table.assign(lower=table["lower"].clip(lower=0))
        if (table["subject"] != "").any():
            for (_, condition), rows in table.groupby(["subject", "condition"]):
                own.plot(rows["x"], rows["value"], color=colours[condition], lw=0.5, alpha=0.5)
        else:
            lines(own, table, "x", "value", colours=colours, band=True)
        _frame_values(own, table["value"])
        own.set(xlabel=AXES.get(name, "stimulus"), ylabel=name)
        if name not in AXES:
            use_scale(own, trials.layout.scale)
            for label in pd.unique(labels)[:8]:
                mark_stimuli(own, trials[labels == label].stimuli, colours.get(label, "0.5"))
    legend(figure, colours)
    return figure


def _where_shown(table: pd.DataFrame, result: Result) -> pd.DataFrame:
    """An estimation's space also covers wild responses, where no stimulus informs a curve."""
    trials = result.trials
    if trials.layout.task != "estimation" or trials.layout.period:
        return table
    inside = table[table["x"].between(trials.stimuli.min(), trials.stimuli.max())]
    return inside if inside["x"].nunique() > 5 else table


def _frame_values(axes: Any, values: pd.Series) -> None:
    """A very wide band must not flatten the curve that it belongs to."""
    (low, high), reach = axes.get_ylim(), 0.5 * max(np.ptp(values), abs(values.mean()))
    if reach > 0:
        axes.set_ylim(max(low, values.min() - reach), min(high, values.max() + reach))


@styled
def plot_checks(checks: pd.DataFrame) -> Figure:
    """Draw observed summaries over the range of simulated ones.

    Args:
        checks: From `analysis.predictive_checks`.

    Returns:
        A figure with a panel for each check.

    Example:
        >>> figure = jc.report.plot_checks(jc.analysis.predictive_checks(fit))
    """
    # Checks whose names differ only after a comma, as quantiles do, share a panel.
    groups = checks.groupby([checks["check"].str.partition(",")[0], "axis"], sort=False)
    (figure, axes), colours = panels([""] * groups.ngroups), palette(checks["condition"])
    for own, ((name, axis), table) in zip(axes, groups, strict=False):
        for _, rows in table.groupby("check"):
            lines(own, rows, "x", "predicted", colours=colours, band=True)
            lines(own, rows, "x", "observed", colours=colours, **DOTS)
        own.set(xlabel=axis, ylabel=name)
        if axis == "set size":
            own.set_xticks(table["x"].unique()[:12])
        if axis == "condition":
            own.set(xticks=[], xlim=(-0.7, table["x"].max() + 0.7))
    legend(figure, colours, {"observed": DOTS, "simulated": {}})
    return figure


@styled
def plot_profile(profile: pd.DataFrame, scale: str) -> Figure:
    figure, axes = panels(["Fisher information", "Bias and its parts", "Variability", "Threshold"])
    colours, dashed, dotted = palette(profile["condition"]), {"ls": "--", "lw": 1}, {"ls": ":"}
    parts = {"attraction": {"ls": "-.", "lw": 1}, "repulsion": dotted}
    others = [{}, parts | {"small_noise_bias": dashed}, {"small_noise_variability": dashed}, {}]
    names = ("fisher_information", "bias", "variability", "threshold")
    for own, name, extra in zip(axes, names, others, strict=True):
        for column, style in (extra | {name: {}}).items():
            lines(own, profile, "x", column, colours=colours, **style)
        _frame_values(own, profile[[name, *(parts if name == "bias" else ())]].stack())
        own.set_xlabel("stimulus")
        use_scale(own, scale)
    legend(figure, colours, {"exact": {}, "small-noise formula": dashed} | parts)
    return figure


@styled
def plot_chains(posterior: Posterior) -> Figure:
    rows = posterior.rows[posterior.rows["level"] != "subject"].nsmallest(6, "ess_bulk")
    figure, axes = panels(quantities(rows), height=1.6)
    for own, row in zip(axes, rows.index, strict=True):
        own.plot(
            posterior.draws[:, row].reshape(posterior.checks["chains"], -1).T, lw=0.3, alpha=0.7
        )
        own.set_xlabel("draw")
    return figure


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
        sections += [*learning_sections(result), *_observer(result, cautions)]
    if loo is not None:
        se = loo["elpd"].std() * np.sqrt(len(loo))
        findings.append(f"Leave-one-out log-likelihood: {loo['elpd'].sum():,.1f} ± {se:.1f}.")
        cautions += loo_warnings(loo)
    sections += _details(result)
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
    table = result.parameters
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
    figure = plot_profile(_where_shown(profile, result), result.trials.layout.scale)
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
