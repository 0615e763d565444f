"""The sections on how parameters differ between conditions, and follow their formulas."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcode.data.table import reading_order
from jaxcode.errors import InputError
from jaxcode.report.conditions import in_reading_order
from jaxcode.report.drawing import DOTS, legend, lines, palette, panels, short, styled, use_scale
from jaxcode.report.page import Section
from jaxcode.results.result import Result


@styled
def plot_effects(result: Result) -> Figure:
    """Draw each parameter that has a formula against each of its columns.

    Args:
        result: A `Fit` or a `Posterior` with a formula.

    Returns:
        A figure with 95% bands, or for a per-subject fit a thin line for each subject.

    Example:
        >>> fit = jc.fit(jc.models.constant(trials.range), trials, formulas="noise ~ red1")
        >>> figure = jc.report.plot_effects(fit)
    """
    if not len(effects := result.effects):
        raise InputError("This result has no formula with a column in it.")
    groups = effects.groupby(["name", "column"], sort=False)
    figure, axes = panels([""] * groups.ngroups)
    colours = palette(effects["condition"][effects["column"] != ""])
    for panel, ((name, column), table) in zip(axes, groups, strict=False):
        if not column:
            _by_condition(panel, table)
        elif (table["subject"] != "").any():
            for (_, condition), rows in table.groupby(["subject", "condition"]):
                panel.plot(rows["x"], rows["value"], color=colours[condition], lw=0.5, alpha=0.5)
        else:
            lines(panel, table, "x", "value", colours=colours, band=True)
        panel.set(xlabel=short(column or name), ylabel=short(name) if column else "")
    legend(figure, colours)
    return figure


@styled
def plot_conditions(result: Result) -> Figure:
    """Draw each parameter that `by` splits against its conditions.

    Args:
        result: A `Fit` or a `Posterior` with a split.

    Returns:
        A figure with 95% intervals, or for a per-subject fit a thin line for each subject.

    Example:
        >>> figure = jc.report.plot_conditions(fit)
    """
    if not len(split := _split(result)):
        raise InputError("This result has no parameter that --by splits.")
    groups = (
        in_reading_order(split).rename(columns={"estimate": "value"}).groupby("name", sort=False)
    )
    figure, axes = panels([""] * groups.ngroups)
    for panel, (name, table) in zip(axes, groups, strict=False):
        _by_condition(panel, table)
        panel.set(
            xlabel=short(name), ylabel=short(", ".join(result.predictors.split_by(str(name))))
        )
        if table["value"].max() > 20 * table["value"].min() > 0:
            use_scale(panel, "log")
    return figure


def _split(result: Result) -> pd.DataFrame:
    return result.coefficients.query("condition != '' and term == ''")


def _by_condition(panel: Axes, table: pd.DataFrame) -> None:
    labels = reading_order(table["condition"])
    height, colour = pd.Index(labels).get_indexer(table["condition"]), palette([""])[""]
    if (table["subject"] != "").any():
        for rows in table.groupby("subject").indices.values():
            panel.plot(
                table["value"].iloc[rows], height[rows], ".-", color=colour, lw=0.5, alpha=0.5
            )
    else:
        panel.hlines(height, table["lower"], table["upper"], color=colour, lw=1)
        panel.plot(table["value"], height, color=colour, **DOTS)
    panel.set_yticks(np.arange(len(labels)), [short(label, 24) for label in labels])
    panel.set_ylim(len(labels) - 0.5, -0.5)


def effect_sections(result: Result) -> Iterator[Section]:
    by_subject = (result.coefficients["subject"] != "").any()
    if len(result.effects):
        text = "A line for each subject." if by_subject else "With 95% intervals."
        text += " Any other numbers in a formula are at their means."
        yield Section("effects", "Effects", text, plot_effects(result), data=result.effects)
    if len(_split(result)):
        text = "A line for each subject." if by_subject else "With 95% intervals."
        yield Section("conditions", "Parameters by condition", text, plot_conditions(result))
    if len(table := result.contrasts):
        evidence = {"probability": "the probability that it is above 0", "p_value": "its p-value"}
        text = (
            f"Each difference comes with its 95% interval and {evidence[result.evidence]}, with no "
            "correction for their number. An interaction's ratio is a ratio of ratios."
        )
        yield Section("contrasts", "Contrasts", text, table=table)
