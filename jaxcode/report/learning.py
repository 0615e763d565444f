"""The section on a learned prior."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from jaxcode.analysis.learning import learned_priors
from jaxcode.analysis.observers import observers_of
from jaxcode.data.layout import Layout
from jaxcode.report.drawing import COLOURS, panels, styled, use_scale
from jaxcode.report.page import Section
from jaxcode.results.result import Result


@styled
def plot_learning(priors: pd.DataFrame, layout: Layout) -> Figure:
    groups = priors.groupby("part")
    figure, axes = panels([f"The {name}'s prior" for name, _ in groups], height=3.2)
    for own, (_, rows) in zip(axes, groups, strict=True):
        table = rows.pivot_table("density", "step", "x")
        table = table * table.columns if layout.scale == "log" else table
        own.pcolormesh(table.columns, table.index, table, cmap="Blues", vmin=0, rasterized=True)
        seen, low = rows.drop_duplicates("step"), (layout.range or (0,))[0]
        x = low + (seen["stimulus"] - low) % layout.period if layout.period else seen["stimulus"]
        own.plot(x, seen["step"], ".", color=COLOURS[1], markersize=2.5)
        use_scale(own, layout.scale)
        own.set(xlabel="stimulus", ylabel="trial", ylim=(table.index[-1] + 0.5, 0.5))
        own.set_xlim(table.columns[0], table.columns[-1])
    return figure


def learning_sections(result: Result) -> Iterator[Section]:
    if any(observer.learning for observer in observers_of(result.task)):
        priors, trials = learned_priors(result), result.trials
        text = (
            f"Through the first sequence of subject {trials.subject[0]}, at the typical values. "
            "Darker is more expected, and dots are the stimuli. The other curves of this report "
            "are of the lasting prior, and 'weight' is that of the stimulus so many trials back."
        )
        figure = plot_learning(priors, trials.layout)
        yield Section("learning", "The prior as it is learned", text, figure, data=priors)
