"""One display's dynamics, and the note's figures."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from jaxcode import models
from jaxcode.analysis.trajectories import (
    beliefs_by_precision,
    best_precision,
    note_trajectories,
    trajectory,
)
from jaxcode.report.drawing import legend, lines, palette, panels, styled
from jaxcode.report.page import Page, Section

NOTE_SIMILARITIES = (0.0, 0.25, 0.5, 0.75, 1.0)
NOTE_DISPLAY = (0.0, 0.1, 0.2, 0.9)


@styled
def plot_display(
    table: pd.DataFrame, x: str, columns: dict[str, str], similarity: Sequence[float]
) -> Figure:
    """A panel for each column, or for each family of columns that has one for every item."""
    figure, axes = panels([""] * len(columns))
    colours = palette(f"similarity {s:g}" for s in similarity)
    for own, (column, label) in zip(axes, columns.items(), strict=True):
        if column in table:
            own.plot(table[x], table[column], color="0.2")
        for number, s in enumerate(similarity if column not in table else (), 1):
            own.plot(table[x], table[f"{column}{number}"], color=colours[f"similarity {s:g}"])
        own.set(xlabel=x, ylabel=label)
    legend(figure, colours)
    return figure


@styled
def plot_simulations(table: pd.DataFrame) -> Figure:
    table = table.assign(target=table["target"].map("target {:g}".format))
    foils, colours = table["foils"].unique(), palette(table["target"])
    figure, axes = panels([f"foils {each}" for each in foils for _ in range(3)], height=2.1)
    for row, each in enumerate(foils):
        own: Any = axes[3 * row : 3 * row + 3]
        rows = table[table["foils"] == each]
        for foil in ("value1", "value2", "value3"):
            lines(own[0], rows, "time", foil, "target", colours, lw=0.6, linestyle="--")
        for place, column in zip(own, ("value4", "precision", "spread"), strict=True):
            lines(place, rows, "time", column, "target", colours)
        own[0].set_ylabel("expected value")
        own[2].set_ylabel("tracked variance")
    legend(figure, colours, {"its foils": {"lw": 0.6, "linestyle": "--"}})
    return figure


def note_sections() -> Iterator[Section]:
    model = models.search().fix(alpha=1, beta=500)
    table = beliefs_by_precision(model, NOTE_SIMILARITIES, 10)
    columns = {"log_ratio": "log-likelihood ratio", "value": "probability of a match"}
    text = "In three dimensions, at prior odds of 3 to 1 against."
    yield Section(
        "note_beliefs",
        "Evidence and belief",
        text,
        plot_display(table, "precision", columns, NOTE_SIMILARITIES),
        data=table,
    )
    table = beliefs_by_precision(model, NOTE_DISPLAY, 30)
    figure = plot_display(
        table, "precision", {"value": "expected value", "spread": "variance"}, NOTE_DISPLAY
    )
    text = f"The variance is largest at a precision of {best_precision(model, NOTE_DISPLAY):.3g}."
    yield Section("note_variance", "The variance of the values", text, figure, data=table)
    texts = {
        "modulated": "With modulation: α = 1 and β = 500",
        "control": "Without it: α = 15 and β = 0",
    }
    for law, table in note_trajectories(model).groupby("law", sort=False):
        yield Section(f"note_{law}", texts[str(law)], figure=plot_simulations(table), data=table)


def dynamics_page(
    model: models.Model, similarity: Sequence[float], until: float = 2.5, note: bool = False
) -> Page:
    """The report on one display's dynamics.

    Args:
        model, similarity, until: As in `analysis.trajectory`.
        note: Add every figure of Cox's note, at the note's own values.

    Returns:
        A `Page`. Its `write(folder)` saves the report, its tables and its figures.

    Example:
        >>> page = jc.report.dynamics_page(jc.models.search(), [0, 0.1, 0.9])
    """
    table = trajectory(model, similarity, until)
    columns = {
        "value": "expected value",
        "precision": "precision",
        "spread": "spread of the values",
    }
    best = table[f"value{1 + max(range(len(similarity)), key=lambda i: similarity[i])}"]
    findings = [
        f"Precision reaches {table['precision'].iloc[-1]:.4g} at time {until:g}.",
        f"The best item's value peaks at {best.max():.3g}, at time "
        f"{table['time'][best.idxmax()]:.3g}, and ends at {best.iloc[-1]:.3g}.",
    ]
    used = model.parameters[["name", "value"]].query("name != 'temperature' and name != 'lapse'")
    sections = [
        Section(
            "trajectory",
            "Trajectory",
            figure=plot_display(table, "time", columns, similarity),
            data=table,
        ),
        Section("parameters", "Parameters", table=used),
        *(note_sections() if note else ()),
    ]
    return Page("Encoding dynamics", findings, sections)
