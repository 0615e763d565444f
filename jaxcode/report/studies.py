"""The pages of sensitivity, planning and recovery."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxcode.analysis.checks import observed_summaries
from jaxcode.analysis.planning import Information, compare_designs, identifiability, plan
from jaxcode.analysis.recovery import Recovery
from jaxcode.analysis.sensitivity import global_sensitivity, local_sensitivity, stimulus_sensitivity
from jaxcode.data.trials import Trials
from jaxcode.effects.coefficients import display_names
from jaxcode.models.model import Model
from jaxcode.report.drawing import (
    COLOURS,
    bars,
    legend,
    lines,
    palette,
    panels,
    short,
    styled,
)
from jaxcode.report.figures import AXES, plot_checks
from jaxcode.report.page import SIMULATED, Page, Section
from jaxcode.report.results import footer
from jaxcode.results.posterior import Posterior
from jaxcode.results.result import Result

MOST_BARS = 20
MOST_TRIALS = 2000


@styled
def plot_ranking(
    names: Sequence[str], values: pd.Series, errors: pd.Series | None, label: str
) -> Figure:
    figure, (axes,) = panels([""], height=0.6 + 0.2 * min(len(names), MOST_BARS))
    bars(
        axes, names[:MOST_BARS], values[:MOST_BARS], None if errors is None else errors[:MOST_BARS]
    )
    axes.set_xlabel(label)
    return figure


@styled
def plot_slopes(local: xr.Dataset, name: str) -> Figure:
    """The change in a curve for a proportional change in each parameter that moves it most."""
    change = local["derivative"] * xr.where(local["at"] == 0, 1, local["at"])
    sizes = np.nan_to_num((change**2).mean("point").to_numpy())
    order = np.argsort(-sizes)[: np.clip(np.count_nonzero(sizes), 1, 6)]
    table = change.isel(parameter=order).to_dataframe("change").reset_index()
    figure, axes = panels(list(local["parameter"].to_numpy()[order]), height=2.0)
    colours = palette(table["condition"])
    for own, (_, rows) in zip(axes, table.groupby("parameter", sort=False), strict=True):
        lines(own, rows, "x", "change", colours=colours)
        own.set(
            xlabel=AXES.get(name, "stimulus"),
            ylabel=f"change in {name}",
        )
    legend(figure, colours)
    return figure


@styled
def plot_plan(table: pd.DataFrame) -> Figure:
    table = table.assign(
        parameter=display_names(table), size=table["subjects"].map("{} subjects".format)
    )
    groups, colours = table.groupby("parameter", sort=False), palette(table["size"])
    figure, axes = panels(list(table["parameter"].unique()), height=1.9)
    for own, (_, rows) in zip(axes, groups, strict=False):
        lines(own, rows, "trials", "se", "size", colours)
        own.set(xlabel="trials a subject", ylabel="standard error", ylim=(0, None))
    legend(figure, colours)
    return figure


def _target(information: Information, name: str, se: float) -> str:
    needed = information.needed(name, se)
    if np.isinf(needed["subjects"]):
        return f"No number of subjects gives {name} a standard error of {se:g} with this design."
    other = (
        "no number of trials"
        if np.isinf(needed["trials"])
        else f"{needed['trials']:,.0f} trials each"
    )
    return (
        f"A standard error of {se:g} for {name} needs {needed['subjects']:,.0f} subjects with "
        f"{information.trials:,.0f} trials each; with {len(information.by_subject)} subjects, "
        f"{other} will do."
    )


def sensitivity_page(
    result: Result,
    output: str = "predictions",
    *,
    targets: Mapping[str, float] | None = None,
    designs: Mapping[str, Trials] | None = None,
    spread: float | None = None,
    points: int = 256,
    seed: int = 0,
) -> Page:
    """The report on which parameters matter, and which a design determines.

    Args:
        result: A fit or a posterior.
        output, points, seed: As in `analysis.global_sensitivity`.
        targets: Standard errors to plan for, by parameter.
        designs: Candidates to compare, by name.
        spread: As in `analysis.identifiability`.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> page = jc.report.sensitivity_page(fit, targets={"p": 0.01})
    """
    trials, names = result.trials, list(result.curves["curve"].unique())
    # These two only restate the others.
    names = [name for name in names if name not in ("fisher information", "threshold")]
    information = identifiability(result, spread=spread, seed=seed)
    wanted = [_target(information, name, se) for name, se in (targets or {}).items()]
    some = trials.thinned(MOST_TRIALS)
    ranking = global_sensitivity(result, output, some, points=points, seed=seed)
    over = "the priors" if ranking["bound"].iloc[0] else "the posterior"
    leader = display_names(ranking)[0]
    findings = [SIMULATED] * trials.simulated + [
        f"Over {over}, {leader} matters most for the {output.replace('_', ' ')}.",
        *(information.statements or ["This design determines every free parameter."]),
        *wanted,
    ]
    text = (
        f"Mean squared derivatives over {over}, scaled by each parameter's spread, ± their "
        "standard errors. Over the priors each is an upper bound on the total Sobol index."
    )
    figure = plot_ranking(
        display_names(ranking), ranking["importance"], ranking["se"], "importance"
    )
    sections = [Section("global", "Global sensitivity", text, figure, ranking)]

    local = local_sensitivity(result, output, some)
    sizes = np.sqrt((local[["derivative", "elasticity"]] ** 2).mean("point")).to_dataframe()
    sizes = sizes.sort_values("elasticity", ascending=False).reset_index()
    text = "At the fitted values: root mean squares over the output, for fixed parameters too."
    figure = plot_ranking(
        list(sizes["parameter"]), sizes["elasticity"].fillna(0), None, "elasticity"
    )
    sections.append(Section("local", "Local sensitivity", text, figure, sizes))
    for name in names:
        local, text = local_sensitivity(result, name), "The derivative times the parameter's value."
        data = local.to_dataframe().reset_index().drop(columns="point")
        title = f"Sensitivity of the {name}"
        sections.append(
            Section(
                f"local_{name.replace(' ', '_')}", title, text, plot_slopes(local, name), data=data
            )
        )
    stimuli = np.sqrt((stimulus_sensitivity(result, some) ** 2).mean()).to_pandas()
    table = pd.DataFrame({"input": stimuli.index, "root_mean_square": stimuli.to_numpy()})
    sections.append(
        Section(
            "stimuli",
            "Sensitivity to the stimuli",
            "Derivatives of the mean response.",
            table=table,
        )
    )

    text = "From the design's expected Fisher information."
    sections.append(
        Section("identifiability", "Expected standard errors", text, table=information.table)
    )
    alike = not information.root.any()
    text = (
        "Subjects are taken to be alike. Give --spread, or use a posterior, if they differ." * alike
    )
    planned = plan(information)
    sections.append(Section("plan", "Planning", text, plot_plan(planned), data=planned))
    if designs:
        table = compare_designs(result, {"as fitted": trials, **designs}, spread=spread, seed=seed)
        sections.append(Section("designs", "Candidate designs", table=table))
    unsolved = int(ranking["unsolved"].iloc[0])
    cautions = [f"The model could not be solved at {unsolved} points, which were left out."] * bool(
        unsolved
    )
    alarms = () if result.converged else result.warnings
    return Page(
        f"Sensitivity of {result.label}", findings, sections, cautions, alarms, footer(result)
    )


@styled
def plot_recovery(recovery: Recovery) -> Figure:
    runs = recovery.runs.assign(parameter=display_names(recovery.runs))
    figure, axes = panels(list(runs["parameter"].unique()), height=1.7)
    for own, (_, rows) in zip(axes, runs.groupby("parameter", sort=False), strict=False):
        own.hist(rows["estimate"][rows["converged"]], 25, color=COLOURS[0])
        own.axvline(rows["truth"].iloc[0], color=COLOURS[1])
        own.set(xlabel="estimate", ylabel="runs")
    legend(figure, {"truth": COLOURS[1]})
    return figure


@styled
def plot_confusion(table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels([""], height=3.4)
    axes.pcolormesh(table.to_numpy(), cmap="Blues", vmin=0, vmax=1.3)
    for (row, column), share in np.ndenumerate(table.to_numpy()):
        axes.text(column + 0.5, row + 0.5, f"{share:.0%}", ha="center", va="center")
    ticks, labels = np.arange(len(table)) + 0.5, [short(name, 14) for name in table.index]
    axes.set(xticks=ticks, yticks=ticks, xticklabels=labels, yticklabels=labels)
    axes.set(xlabel="lowest BIC", ylabel="simulated", ylim=(len(table), 0))
    return figure


def recovery_page(recovery: Recovery, confusion: pd.DataFrame | None = None) -> Page:
    """The report on a recovery study.

    Args:
        recovery: From `analysis.recover`.
        confusion: From `analysis.confusion`.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> page = jc.report.recovery_page(jc.analysis.recover(fit, runs=20))
    """
    summary, runs = recovery.summary, recovery.runs["run"].nunique()
    findings = [
        SIMULATED,
        f"Over {runs:,} runs, 95% intervals cover the truth in {summary['coverage'].min():.0%} to "
        f"{summary['coverage'].max():.0%} of those that converged.",
    ]
    failed = 1 - summary["converged"].iloc[0]
    cautions = [
        f"{failed:.1%} of the fits did not converge, and are left out of the summary."
    ] * bool(failed)
    sections = [Section("recovery", "Parameter recovery", "", plot_recovery(recovery), summary)]
    if confusion is not None:
        right = np.diag(confusion)
        findings.append(
            f"BIC picks the simulated model in {right.min():.0%} to {right.max():.0%} of runs."
        )
        sections.append(
            Section(
                "confusion",
                "Model recovery",
                "",
                plot_confusion(confusion),
                data=confusion.reset_index(),
            )
        )
    return Page("Recovery", findings, sections, cautions)


def simulation_page(trials: Trials, source: Result | Model | None = None) -> Page:
    """The report on what was simulated.

    Args:
        trials: From `simulate`.
        source: What they were simulated from.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> page = jc.report.simulation_page(jc.simulate(fit), fit)
    """
    summaries = observed_summaries(trials)
    sections = [
        Section("summaries", "Simulated responses", "", plot_checks(summaries), data=summaries)
    ]
    if source is not None:
        text = "One draw of this posterior is used." * isinstance(source, Posterior)
        sections.append(Section("parameters", "Parameters", text, table=source.parameters))
    return Page("Simulation", [SIMULATED, repr(trials)], sections)
