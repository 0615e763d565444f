"""The few marks that every figure is made of."""

import functools
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from jaxcode.data.table import reading_order

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MOST_PANELS, MOST_NAMED = 16, 12
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "jaxcode",
}
TEXT_STAYS_TEXT: Any = {"text.parse_math": False, "text.usetex": False}
"""A label such as '$x_$' is the user's text, not a formula."""


def styled[Drawing: Callable](draw: Drawing) -> Drawing:
    """Draw in jaxcode's style wherever the user has set none, and change no setting for good."""

    @functools.wraps(draw)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        unset = {key: x for key, x in STYLE.items() if _is_default(key)}
        with matplotlib.rc_context(unset | TEXT_STAYS_TEXT):
            return draw(*arguments, **options)

    return cast(Drawing, wrapped)


def _is_default(key: Any) -> bool:
    return matplotlib.rcParams[key] == matplotlib.rcParamsDefault[key]


def short(label: object, width: int = 36) -> str:
    return (
        "\n".join(textwrap.wrap(str(label), width, max_lines=2, placeholder="…"))
        or str(label)[:width]
    )


def panels(
    titles: Sequence[str], columns: int = 3, height: float = 2.5, **options: Any
) -> tuple[Figure, list[Any]]:
    titles = list(titles)[:MOST_PANELS]
    columns = 2 if len(titles) == 4 and columns == 3 else min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure((7.2 if columns > 1 else 4.8, height * rows + 0.3), layout="constrained")
    axes = [figure.add_subplot(rows, columns, 1)]
    shared = {name: axes[0] for name, wanted in options.items() if wanted}
    axes += [figure.add_subplot(rows, columns, n + 1, **shared) for n in range(1, len(titles))]
    for own, title in zip(axes, titles, strict=True):
        own.set_title(short(title))
    return figure, axes


def palette(labels: Iterable[Any]) -> dict[Any, Any]:
    """Sorted, so that a label keeps its colour from one figure to the next."""
    named = {str(label): label for label in labels}
    # A curve that all the conditions share takes none of their colours.
    shared = {named.pop(""): "0.3"} if "" in named and len(named) > 1 else {}
    distinct = [named[name] for name in reading_order(named)]
    ramp = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(distinct)))
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", COLOURS)
    usual = COLOURS if _is_default("axes.prop_cycle") else cycle
    colours = usual if len(distinct) <= len(usual) else ramp
    return shared | dict(zip(distinct, colours, strict=False))


def lines(
    axes: Any,
    table: pd.DataFrame,
    x: str,
    y: str,
    hue: str = "condition",
    colours: dict[Any, Any] | None = None,
    band: bool = False,
    error: str | None = None,
    **style: Any,
) -> None:
    """A line for each `hue`, with a band from `lower` to `upper` or bars of 1.96 errors."""
    colours = colours or palette(table[hue])
    for label, rows in table.groupby(hue, sort=False):
        axes.plot(rows[x], rows[y], color=colours[label], **style)
        if band and len(rows) == 1:
            axes.vlines(rows[x], rows["lower"], rows["upper"], colours[label], lw=12, alpha=0.25)
        elif band:
            axes.fill_between(
                rows[x], rows["lower"], rows["upper"], color=colours[label], alpha=0.18, lw=0
            )
        if error:
            reach = 1.96 * rows[error]
            axes.vlines(rows[x], rows[y] - reach, rows[y] + reach, color=colours[label], lw=0.8)
    axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))


DOTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3.5}


def legend(figure: Figure, colours: dict[Any, Any], styles: dict[str, dict] | None = None) -> None:
    """Below the panels, in room of its own. Of many conditions, it names a few along their ramp."""
    named = [(short(label, 60), colour) for label, colour in colours.items() if label != ""]
    some = named[:: -(-len(named) // 6)] if len(named) > MOST_NAMED else named
    entries = {label: {"color": colour} for label, colour in some}
    entries |= {name: {"color": "0.3", **style} for name, style in (styles or {}).items()}
    if not entries:
        return
    size = matplotlib.rcParams["font.size"]
    fitting = int(figure.get_figwidth() * 110 / size / (max(map(len, entries)) + 7))
    columns = int(np.clip(fitting, 1, len(entries)))
    figure.set_figheight(figure.get_figheight() + (-(-len(entries) // columns) - 1) * size / 45)
    figure.legend(
        [figure.axes[0].plot([], [], **style)[0] for style in entries.values()],
        list(entries),
        loc="outside lower center",
        ncols=columns,
        title=f"{len(some)} of {len(named)} conditions" if len(some) < len(named) else None,
    )


def use_scale(axes: Any, scale: str) -> None:
    """Log axes are labelled in plain numbers, since formulas are not typeset."""
    if scale == "log":
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = LogLocator(
            subs=(1,) if high > 300 * low else (1, 3) if high > 20 * low else (1, 2, 5)
        )
        axes.xaxis.set(major_locator=ticks, minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")


def mark_stimuli(axes: Any, stimuli: np.ndarray, colour: Any = "0.5") -> None:
    """A low histogram along the bottom, to show where a curve rests on data."""
    spaced = np.geomspace if axes.get_xscale() == "log" else np.linspace
    counts, edges = np.histogram(stimuli, spaced(stimuli.min(), stimuli.max(), 31))
    heights, place = 0.1 * counts / counts.max(), axes.get_xaxis_transform()
    axes.fill_between(
        edges, np.r_[heights, 0], step="post", transform=place, color=colour, alpha=0.2, lw=0
    )


def bars(
    axes: Any, labels: Iterable[Any], values: Any, errors: Any = None, colour: Any = COLOURS[0]
) -> None:
    labels = [short(label) for label in labels]
    axes.barh(range(len(labels)), values, xerr=errors, color=colour, error_kw={"lw": 0.8})
    axes.set(yticks=range(len(labels)), yticklabels=labels, ylim=(len(labels) - 0.4, -0.6))
