"""The figures of one fit or one posterior."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter

from jaxcode.analysis.conditions import condition_labels
from jaxcode.data.table import reading_order
from jaxcode.report.conditions import by_own_level
from jaxcode.report.drawing import (
    DOTS,
    MOST_PANELS,
    legend,
    lines,
    mark_stimuli,
    palette,
    panels,
    short,
    styled,
    use_scale,
)
from jaxcode.results.diagnostics import quantities
from jaxcode.results.posterior import Posterior
from jaxcode.results.result import Result

AXES = dict.fromkeys(("precision", "value", "bound", "clock"), "time") | {"weight": "lag"}
"""Of the curves that do not run over the stimuli."""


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
    curves = by_own_level(curves[curves["curve"].isin(names)], result)
    figure, axes = panels([""] * len(names))
    colours = palette(curves["condition"])
    labels = condition_labels(result, trials) if result.model else np.full(len(trials), "")
    labels = labels if len(set(labels)) <= 8 else np.full(len(trials), "")
    for own, name in zip(axes, names, strict=False):
        table = curves[curves["curve"] == name]
        table = table if name in AXES else where_shown(table, result)
        if name not in ("bias", "value") and (table["value"] >= 0).all():
            table = table.assign(lower=table["lower"].clip(lower=0))
        if (table["subject"] != "").any():
            for (_, condition), rows in table.groupby(["subject", "condition"]):
                own.plot(rows["x"], rows["value"], color=colours[condition], lw=0.5, alpha=0.5)
        else:
            lines(own, table, "x", "value", colours=colours, band=True)
        _frame_values(own, table["value"])
        own.set(xlabel=AXES.get(name, "stimulus"), ylabel=name.replace("fisher", "Fisher"))
        if name not in AXES:
            use_scale(own, trials.layout.scale)
            for label in pd.unique(labels):
                mark_stimuli(own, trials[labels == label].stimuli, colours.get(label, "0.5"))
    legend(figure, colours)
    return figure


def where_shown(table: pd.DataFrame, result: Result) -> pd.DataFrame:
    """A space may reach far past the stimuli, where none informs a curve."""
    trials = result.trials
    if trials.layout.task not in ("estimation", "comparison") or trials.layout.period:
        return table
    inside = table[table["x"].between(trials.stimuli.min(), trials.stimuli.max())]
    return inside if inside["x"].nunique() > 5 else table


def _frame_values(axes: Any, values: pd.Series) -> None:
    """A very wide band must not flatten the curve that it belongs to, nor a peak the rest."""
    if values.max() > 50 * values.median() and values.min() > 0:
        # A curve that decays would otherwise spend most of the axis on values that are all but 0.
        lowest = max(values.min() / 2, values.max() / 1e6)
        axes.set(yscale="log", ylim=(lowest, 2 * values.max()))
        axes.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        return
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
    if groups.ngroups == 1 and 4 < checks["condition"].nunique() <= MOST_PANELS:
        return _plot_each_condition(checks)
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


def _plot_each_condition(checks: pd.DataFrame) -> Figure:
    names, colours = reading_order(checks["condition"]), palette([""])
    figure, axes = panels(names, 4, 1.7, sharex=True, sharey=True)
    for own, name in zip(axes, names, strict=True):
        rows = checks[checks["condition"] == name].assign(condition="")
        lines(own, rows, "x", "predicted", colours=colours, band=True)
        lines(own, rows, "x", "observed", colours=colours, **DOTS)
        own.set(xlabel="", ylabel="", title=short(name, 22))
    axes[-1].set_xlabel(checks["axis"].iloc[0])
    figure.supylabel(checks["check"].iloc[0], fontsize="medium")
    legend(figure, {}, {"observed": DOTS, "simulated": {}})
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
