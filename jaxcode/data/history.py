"""What each subject saw, in order: the trials, and the rows that were missed or not scored."""

import dataclasses
import functools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcode.data import comparison, estimation
from jaxcode.data.columns import read_subjects
from jaxcode.data.layout import Layout
from jaxcode.data.table import Table, natural_order
from jaxcode.errors import InputError

TRIAL_COUNTER = r"n?trials?(n|no|nr|num|number|count|counter)?"
LEAST_ROWS, LEAST_TURNS = 20, 0.03
"""In so many rows, real stimuli both rise and fall on at least this share of the steps."""
Rows = Int[np.ndarray, " row"]


class Sequences(NamedTuple):
    """Each row's sequence and its step in it. A row with no stimulus has the step -1."""

    stimuli: Float[np.ndarray, "item row"]
    sequence: Rows
    step: Rows

    @property
    def padded(self) -> Float[np.ndarray, "sequence item step"]:
        """NaN where there is no item."""
        seen = self.step >= 0
        stimuli = np.full((self.sequence.max() + 1, len(self.stimuli), self.step.max() + 1), np.nan)
        stimuli[self.sequence[seen], :, self.step[seen]] = self.stimuli.T[seen]
        return stimuli

    def changes(self, values: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
        """From the step before. NaN at a sequence's start."""
        seen = pd.Series(values)[self.step >= 0]
        steps = seen.groupby(self.sequence[self.step >= 0]).diff()
        return steps.reindex(range(len(values))).to_numpy()


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """Its stimuli are read only when they are needed."""

    table: Table
    layout: Layout

    @functools.cached_property
    def sequences(self) -> Sequences:
        table, layout, stimuli = self.table, self.layout, self._stimuli()
        keys = [read_subjects(table, layout)]
        if layout.sequence:
            keys.append(table.labels(table.column(layout.sequence, "--sequence")))
        seen = pd.Series(~np.isnan(stimuli).all(0))
        sequence = seen.groupby(keys).ngroup().to_numpy()
        step = np.where(seen, seen.groupby(sequence).cumsum() - 1, -1)
        sequences = Sequences(stimuli, sequence, step)
        if not layout.order:
            self._refuse_disorder(sequences)
        return sequences

    def rows_of_subjects(self, rows: Rows) -> Bool[np.ndarray, " row"]:
        """All the rows of whoever has one of these."""
        column = self.table.find(self.layout.subject or "subject")
        names = self.table.cells[column] if column else pd.Series(np.zeros(len(self.table)))
        return names.isin(names.iloc[rows].unique()).to_numpy()

    def _stimuli(self) -> Float[np.ndarray, "item row"]:
        table, layout = self.table.without(self.layout.responses), self.layout
        if layout.errors:
            raise InputError("Errors alone do not say which stimuli were seen.")
        if layout.range and not layout.period:
            # A row that was not scored may hold the most extreme stimulus.
            margins = estimation.widened(*layout.range, layout.scale == "log", 0.25)
            layout = dataclasses.replace(layout, range=margins)
        if layout.task == "estimation":
            return estimation.read(table, layout).inputs["stimulus"][None]
        inputs = comparison.read(table, layout).inputs
        return np.where(inputs["side"] == 0, np.nan, inputs["items"])

    def _refuse_disorder(self, sequences: Sequences) -> None:
        def turns(values: np.ndarray) -> Float[np.ndarray, " 2"]:
            """The shares of steps down and up."""
            changes = sequences.changes(values)
            changes = changes[~np.isnan(changes)]
            return (
                np.mean([changes < 0, changes > 0], 1)
                if len(changes) >= LEAST_ROWS
                else np.zeros(2)
            )

        remedy = "Learning needs the order in which trials were seen, so name it with --order"
        if any(min(both) < LEAST_TURNS and max(both) for both in map(turns, sequences.stimuli)):
            raise InputError(f"{self.table.source} seems to be sorted by stimulus. {remedy}.")
        for column in self.table.cells.columns:
            counts = re.fullmatch(TRIAL_COUNTER, re.sub(r"[\W_]", "", column.casefold()))
            numbers = counts and pd.to_numeric(self.table.cells[column], errors="coerce")
            if counts and turns(np.asarray(numbers, float))[0] > 0.35:
                raise InputError(
                    f"{self.table.source}: the rows are not in the order of column '{column}'. "
                    f"{remedy}, or if they are in that order, rename the column."
                )


def in_order(table: Table, layout: Layout) -> Table:
    """Each subject's rows, sorted by the columns of --order."""
    columns = [table.column(name, "--order") for name in layout.order]
    keys = [_ranks(read_subjects(table, layout))]
    for column in columns:
        numeric = table.holds_numbers([column])
        keys.append(table.required(column) if numeric else _ranks(table.labels(column)))
    if layout.sequence:
        keys.append(_ranks(table.labels(table.column(layout.sequence, "--sequence"))))
    reason = (
        "repeats an earlier row's place in the order. If trial numbers restart, name the block's "
        "column too, as in --order block trial"
    )
    table.refuse(columns[-1], pd.DataFrame(dict(enumerate(keys))).duplicated().to_numpy(), reason)
    return table[np.lexsort(keys[::-1])]


def _ranks(labels: np.ndarray) -> Rows:
    return pd.Index(natural_order(pd.unique(labels))).get_indexer(labels)
