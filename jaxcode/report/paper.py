"""The paper's figures, and its page."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcode.analysis.conditions import condition_labels
from jaxcode.analysis.paper import Analysis
from jaxcode.report import comparisons
from jaxcode.report.drawing import (
    DOTS,
    bars,
    legend,
    lines,
    mark_stimuli,
    palette,
    panels,
    styled,
)
from jaxcode.report.figures import plot_curves
from jaxcode.report.page import Page, Section
from jaxcode.report.results import footer, large_noise, source
from jaxcode.results.result import Result

DASHED, DOTTED = {"linestyle": "--"}, {"linestyle": ":"}


@styled
def by_condition(
    table: pd.DataFrame,
    x: str,
    series: dict[str, dict],
    labels: tuple[str, str],
    result: Result | None = None,
) -> Figure:
    """A panel for each condition, with a line for each column in `series`."""
    colours = palette(table["condition"])
    series = {column: style for column, style in series.items() if table[column].notna().any()}
    figure, axes = panels(list(colours), sharey=True)
    conditions = condition_labels(result, result.trials) if result else None
    for own, condition in zip(axes, colours, strict=False):
        rows = table[table["condition"] == condition]
        for column, style in series.items():
            lines(
                own,
                rows,
                x,
                column,
                colours=colours,
                error="se" if style is DOTS else None,
                **style,
            )
        own.set(xlabel=labels[0], ylabel=labels[1] if own is axes[0] else "")
        if result:
            mark_stimuli(own, result.trials[conditions == condition].stimuli)
    legend(figure, {}, {column.replace("_", " "): style for column, style in series.items()})
    return figure


@styled
def plot_ratios(table: pd.DataFrame) -> Figure:
    conditions = palette(table["condition"])
    colours = palette(table["chooser"][table["chooser"] != "subjects"])
    figure, axes = panels(
        list(conditions), height=0.9 + 0.22 * len(colours), sharex=True, sharey=True
    )
    for own, condition in zip(axes, conditions, strict=False):
        rows = table[table["condition"] == condition]
        shades = [colours.get(chooser, "0.6") for chooser in rows["chooser"]]
        bars(own, rows["chooser"], 100 * rows["ratio"], 100 * rows["sd"], shades)
        own.set(xlabel="performance ratio (%)", xlim=(min(50, 100 * table["ratio"].min()), 100))
        own.tick_params(labelleft=own is axes[0])
    return figure


def _capped(section: Section, top: float) -> Section:
    """A curve that runs to infinity at one point must not flatten the rest."""
    if section.figure and np.isfinite(top):
        section.figure.axes[0].set_ylim(0, min(top, section.figure.axes[0].get_ylim()[1]))
    return section


def _sections(analysis: Analysis) -> Iterator[Section]:
    fit, tables = analysis.efficient, analysis.tables
    compared = {"observed": DOTS, "predicted": {}}

    def drawn(name: str, title: str, text: str, *plot: Any, of: str = "") -> Section:
        table = tables[of or name]
        figure = by_condition(table, *plot) if len(table) else None
        return Section(name, title, text, figure, data=None if of else table)

    yield from comparisons.sections(analysis.comparison)
    text = f"Everything below describes '{fit.label}'."
    text += " Standard errors are clustered by subject." * (len(fit.trials.subjects) > 1)
    yield Section("parameters", "The efficient model", text, table=fit.parameters)
    text = "With 95% bands. The low histograms show where the stimuli lie."
    yield Section(
        "curves", "Noise and bias", text, plot_curves(fit, ("noise", "bias")), data=fit.curves
    )
    labels = ("difference of the averages", "P(first option)")
    yield drawn(
        "choice_curve", "Choice curve", "Bars are 95% intervals.", "difference", compared, labels
    )
    series = compared | {"ideal": DOTTED, "approximation": DASHED}
    text = "How far one item moves the choice: |P(first option | x is among its items) − ½|."
    yield drawn(
        "decision_weights", "Decision weights", text, "x", series, ("stimulus", "weight"), fit
    )
    text = "Efficient noise is the stimuli's own density to the power −1/(p + 1), scaled to match."
    plot = ("x", {"noise": {}, "efficient_noise": DASHED}, ("stimulus", "noise"), fit)
    yield drawn("noise_and_prior", "Noise against the prior", text, *plot, of="implied_prior")
    plot = ("x", {"implied_prior": {}, "true_prior": DASHED}, ("stimulus", "density"), fit)
    section = drawn("implied_prior", "The implied prior", "The noise to the power −(p + 1).", *plot)
    yield _capped(section, 3 * tables["implied_prior"]["true_prior"].max())
    text = "The bias of the 'general' fit, rescaled, beside the bias that its own noise predicts."
    plot = ("x", {"bias": {}, "from_noise": DASHED}, ("stimulus", "bias"), fit)
    yield drawn("law_of_perception", "Law of perception", text, *plot)
    thresholds = tables["thresholds"]
    text = (
        "At 75% success. Bias follows the slope of the squared threshold only where m′ is near 1. "
        f"Here m′ runs from {thresholds['gain'].min():.2g} to {thresholds['gain'].max():.2g}, so "
        f"that law fails over {1 - thresholds['holds'].mean():.0%} of the range."
    )
    plot = ("x", {"threshold": {}}, ("stimulus", "threshold"), fit)
    section = drawn("thresholds", "Discrimination thresholds", text, *plot)
    yield _capped(section, 2 * thresholds["threshold"].quantile(0.9))
    text = "The share of the available difference that is won, ± its sd at this experiment's size."
    ratios = tables["performance_ratios"]
    yield Section("performance_ratios", "Performance", text, plot_ratios(ratios), data=ratios)
    text = "Accuracy on trials whose averages differ by 6% to 17% of the range."
    plot = ("magnitude", compared, ("mean of all the items", "P(correct)"))
    yield drawn("magnitude_effect", "Magnitude effect", text, *plot)
    subjects = analysis.subjects
    text = "Each subject's own fit, under the weak priors. The table also gives the quartiles of p."
    figure = plot_curves(subjects, ("noise", "bias"))
    yield Section("subject_summary", "Subjects", text, figure, tables["subject_summary"])


def analysis_page(analysis: Analysis) -> Page:
    """The report on the paper's analysis.

    Args:
        analysis: From `analysis.analyze`.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> analysis = jc.analysis.analyze(trials, settings={"noise_nodes": 3})
        >>> page = jc.report.analysis_page(analysis)
    """
    fit, subjects = analysis.efficient, analysis.subjects
    p = fit.parameters.set_index("name").loc["p"]
    interval = f" (95% interval {p['lower']:.2f} to {p['upper']:.2f})" * bool(np.isfinite(p["se"]))
    findings = [
        *comparisons.findings(analysis.comparison),
        f"In '{fit.label}', p is {p['estimate']:.2f}{interval}.",
    ]
    cautions = [
        *analysis.comparison.warnings,
        *large_noise(fit),
        *(f"{fit.label}: {text}" for text in fit.warnings if fit.converged),
    ]
    cautions += subjects.warnings[:1] * (not subjects.converged)
    return Page(
        "Encoding and choice",
        findings,
        list(_sections(analysis)),
        cautions,
        footer=footer(fit),
        source=source(fit),
    )
