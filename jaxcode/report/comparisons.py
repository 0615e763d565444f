"""The page that compares models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcode.comparing.compare import Comparison
from jaxcode.comparing.selection import Selection
from jaxcode.report.drawing import COLOURS, bars, panels, styled
from jaxcode.report.page import SIMULATED, Page, Section
from jaxcode.report.results import footer, source


@styled
def plot_scores(comparison: Comparison) -> Figure:
    models, height = comparison.models, 0.8 + 0.22 * len(comparison.models)
    titles = ["BIC above the best"] * ("bic" in models) + ["Held-out score below the best"]
    figure, axes = panels(titles, height=height, sharey=True)
    colours = [COLOURS[bool(by)] for by in models["by"]]
    if "bic" in models:
        bars(axes[0], models["label"], models["bic"] - models["bic"].min(), colour=colours)
        axes[1].tick_params(labelleft=False)
    best = models["label"][models["held_out"].idxmax()]
    behind = comparison.differences.query("model == @best", local_dict={"best": best}).set_index(
        "minus"
    )
    behind = behind.reindex(models["label"])[["difference", "se"]].astype(float)
    behind = behind.replace(np.inf, np.nan).fillna(0)
    bars(axes[-1], models["label"], behind["difference"], behind["se"], colours)
    return figure


def selection_findings(selection: Selection) -> list[str]:
    best = selection.models.loc[selection.models["exceedance"].idxmax()]
    text = (
        f"Across subjects, '{best['model']}' is expected to be the model of "
        f"{best['expected_probability']:.0%}. The probability that it is the most frequent is "
        f"{best['exceedance']:.3f}, or {best['protected_exceedance']:.3f} after allowing that all "
        f"may be equally frequent (omnibus risk {selection.omnibus_risk:.2g})."
    )
    families = (
        selection.families.nlargest(1, "expected_probability") if len(selection.families) else None
    )
    if families is None:
        return [text]
    name, share = families.iloc[0][["family", "expected_probability"]]
    return [text, f"The {name} models together are expected to hold for {share:.0%} of subjects."]


def findings(comparison: Comparison) -> list[str]:
    models, trials = comparison.models, next(iter(comparison.results.values())).trials
    found = [SIMULATED] * trials.simulated
    if len(models) < 2:
        return found
    if "bic" in models:
        (best, low), (second, high) = models.nsmallest(2, "bic")[["label", "bic"]].to_numpy()
        strength = (
            "too little to choose"
            if high - low < 2
            else "weak evidence"
            if high - low < 6
            else "strong evidence"
        )
        found.append(f"'{best}' has the lowest BIC, {high - low:.1f} below '{second}': {strength}.")
    best, second, gain, se = comparison.differences.iloc[0]
    noise = "" if gain > 2 * se else ", which is within the noise"
    found.append(
        f"'{best}' predicts held-out trials best, {gain:.1f} ± {se:.1f} log units ahead of "
        f"'{second}'{noise}."
    )
    return (
        found
        + comparison.disagreement
        + (selection_findings(comparison.selections["exact"]) if len(trials.subjects) > 1 else [])
    )


def sections(comparison: Comparison) -> Iterator[Section]:
    models = comparison.models
    text = (
        "BIC charges each parameter the log of the number of trials that it affects. The held-out "
        "score is the log-likelihood of trials left out of fits of its own, by default one for "
        "each subject. Bars show the standard error of its difference from the best."
    )
    if "orders_in_folds" in models:
        used = dict.fromkeys(" ".join(models["orders_in_folds"].dropna()).replace(";", "").split())
        text += f" The folds use {', '.join(used)}, which no held-out trial helped to choose."
    yield Section(
        "models",
        "Models",
        text,
        plot_scores(comparison),
        models.drop(columns=["label", "notes", "orders_in_folds"], errors="ignore"),
        models,
    )
    if not comparison.selections:
        return
    both = pd.concat([each.table for each in comparison.selections.values()], ignore_index=True)
    exact, variational = comparison.selections["exact"], comparison.selections["variational"]
    text = "Each subject's evidence is their held-out score. This is the exact posterior."
    yield Section(
        "group",
        "Selection across subjects",
        text,
        table=exact.models,
        data=both[both["method"] == "exact"],
    )
    text = "The usual approximation, which is overconfident when the evidence is weak."
    yield Section(
        "group_variational",
        "The same, variationally",
        text,
        None,
        variational.models,
        variational.table,
    )
    if len(exact.families):
        yield Section("families", "Families of models", table=exact.families)
    text = "The best held-out score against the others, with standard errors across subjects."
    yield Section(
        "differences",
        "Pairwise differences",
        text,
        table=comparison.differences.head(len(models) - 1),
        data=comparison.differences,
    )


def comparison_page(comparison: Comparison) -> Page:
    """The report on several models.

    Args:
        comparison: From `compare`.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> page = jc.report.comparison_page(jc.compare([fit]))
    """
    first = next(iter(comparison.results.values()))
    shown = list(sections(comparison))
    cautions = [
        *comparison.warnings,
        *first.trials.cautions,
        *(
            f"{label}: {text}"
            for label, fit in comparison.results.items()
            if fit.converged
            for text in fit.warnings[:3]
        ),
    ]
    return Page(
        "Comparison of models",
        findings(comparison),
        shown,
        cautions,
        footer=footer(first),
        source=source(first),
    )
