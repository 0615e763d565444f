"""`read_trials`: the steps that every task's files share."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxcode.data import comparison, custom, direction, estimation, search, timing
from jaxcode.data.columns import Reading, read_counts, read_subjects
from jaxcode.data.history import History, in_order
from jaxcode.data.joining import join_rows
from jaxcode.data.layout import Layout
from jaxcode.data.repeats import refuse_repeats
from jaxcode.data.rules import wanted_rows
from jaxcode.data.sources import load_sources
from jaxcode.data.table import Table, code_of
from jaxcode.data.trials import FILTERED, MISSED, UNSCORED, Trials
from jaxcode.errors import InputError, listing

READERS: dict[str, Callable[[Table, Layout], Reading]] = {
    "comparison": comparison.read,
    "estimation": estimation.read,
    "search": search.read_search,
    "trace": search.read_trace,
    "custom": custom.read,
}


def read_trials(
    source: Any, layout: Layout | None = None, *, responses: bool | None = True, **options: Any
) -> Trials:
    """Read and check trials.

    Args:
        source: A file, a list of files, a folder or a data frame.
        layout: That of earlier trials, to read these as those were.
        responses: False for a design to simulate, and None to read them if there are any.
        options: The command line's data options, with underscores.

    Returns:
        `Trials`, which print what was read and what was left out.

    Example:
        >>> frame = pd.DataFrame({"a": [3, 8, 5], "b": [6, 2, 4], "said": ["b", "a", "a"]})
        >>> len(jc.read_trials(frame, options=["a", "b"], response="said"))
        3
    """
    first_reading = layout is None
    layout = dataclasses.replace(layout or Layout(), **options)
    if layout.task not in READERS:
        raise InputError(f"There is no task '{layout.task}'. The tasks are {listing(READERS)}.")
    table, layout = load_sources(source, layout, first_reading)
    left_out: list[tuple[str, str, int]] = []

    def leave_out(table: Table, rows: np.ndarray, reason: str) -> Table:
        column = table.find(layout.subject or "subject")
        who = table.cells[column][rows] if column else pd.Series(["1"] * rows.sum())
        left_out.extend((name, reason, int(n)) for name, n in who.value_counts(sort=False).items())
        if rows.all():
            raise InputError(
                f"{table.source} has no usable trial: its last {len(rows):,} rows were left out "
                f"({reason})."
            )
        return table[np.flatnonzero(~rows)] if rows.any() else table

    if not len(table):
        raise InputError(f"{table.source} has a header but no usable trial.")
    seen = leave_out(table, ~wanted_rows(table, layout, "where", "where" in options), FILTERED)
    seen = leave_out(seen, _without_stimuli(seen, layout), "with no stimulus")
    seen = join_rows(seen, layout) if layout.trial else seen
    seen = in_order(seen, layout) if layout.order else seen
    scored = wanted_rows(seen, layout, "score", "score" in options)
    table, place = leave_out(seen, ~scored, UNSCORED), np.flatnonzero(scored)
    if layout.sequence:
        seen.column(layout.sequence, "--sequence")
    if responses or (responses is None and table.find(layout.response)):
        missed, rt, late = _missed(table, layout)
        table = leave_out(table, missed, MISSED)
        place, rt, late = place[~missed], rt[~missed], late[~missed]
        reading = READERS[layout.task](
            table.blanked(table.column(layout.response, ""), late), layout
        )
    else:
        table = table.without(layout.responses)
        rt, late = np.full(len(table), timing.usual_time(layout)), np.zeros(len(table), bool)
        reading = READERS[layout.task](table, layout)
    usable = leave_out(table, reading.unusable, reading.why_unusable)
    times = np.atleast_2d(reading.inputs.get("time", np.zeros(len(table))))
    untimed = np.isnan(times.sum(0))
    leave_out(usable, untimed[~reading.unusable], "with no time")
    response, out_of = read_counts(table, layout) if layout.out_of else (reading.response, None)
    if layout.rt:
        response = np.column_stack([np.where(late, timing.NO_ANSWER, response), rt])
    trials = Trials(
        table,
        reading.inputs,
        response,
        read_subjects(table, layout),
        History(seen, reading.layout),
        place,
        reading.layout,
        reading.codes,
        tuple(left_out),
        simulated=bool((mark := table.find("simulated")) and (table.codes(mark) == "true").all()),
        out_of=out_of,
    )
    trials = trials[~reading.unusable & ~untimed]
    if "time" in trials.inputs and layout.task != "custom":
        _refuse_mixed_units(trials)
    if table.find(layout.response):
        refuse_repeats(trials)
        _refuse_reversed(trials)
    return trials


def _without_stimuli(table: Table, layout: Layout) -> np.ndarray:
    """Rows that are no trial at all, such as a screen of instructions."""
    if layout.task == "estimation":
        stems = [] if layout.errors else [layout.stimulus or "stimulus"]
    elif layout.task == "custom" or layout.trial:
        stems = [layout.value or ""] + ([] if layout.option else list(layout.trial))
    else:
        stems = [layout.items] if layout.items else layout.options
    pattern = rf"({'|'.join(map(re.escape, stems))})([ _.]?\d+(_\d+)?)?"
    columns = [x for x in table.cells.columns if re.fullmatch(pattern, x, re.IGNORECASE)]
    cells = table.cells[[table.column(name, "") for name in columns if any(stems)]]
    return (cells == "").all(axis="columns").to_numpy() & bool(cells.size)


def _missed(table: Table, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to leave out, any response times, and the rows that ran past a deadline."""
    column = table.column(layout.response, "--response")
    missed = table.lacks_value(column, layout.missing, layout.declared)
    if layout.rt:
        times, late = timing.read_response_times(table, layout, ~missed)
        return np.isnan(times), times, late
    if layout.task == "search" and "none" not in map(code_of, [*layout.declared, *layout.missing]):
        reason = "may mean absent or missed; name it with --absent or with --missing"
        table.refuse(column, (table.cells[column] == "none").to_numpy(), reason)
    for name in layout.parts:
        missed = missed | table.lacks_value(table.column(name, "--parts"), layout.missing)
    if layout.out_of:
        missed = missed | (table.codes(table.column(layout.out_of, "--out-of")) == "0")
    return missed, np.zeros(len(table)), np.zeros(len(table), bool)


def _refuse_mixed_units(trials: Trials) -> None:
    times = np.abs(np.atleast_2d(trials.inputs["time"])).max(0)
    longest = pd.Series(times).groupby(trials.subject).max()
    if longest.max() > 300 * longest.min() > 0:
        raise InputError(
            f"{trials.table.source}: the times of subject '{longest.idxmax()}' reach "
            f"{longest.max():g}, and those of '{longest.idxmin()}' only {longest.min():g}. Convert "
            "them to one unit."
        )


def _refuse_reversed(trials: Trials) -> None:
    everyone, layout = np.zeros(len(trials), int), trials.layout
    if (
        direction.against(trials.inputs, trials.choices, trials.weight, layout, everyone)[0]
        > direction.CLEARLY
    ):
        raise InputError(
            f"{trials.table.source}: the responses in column '{layout.response}' are clearly "
            f"below chance. {direction.remedy(layout)}."
        )
