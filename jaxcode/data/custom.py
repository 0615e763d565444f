"""Trials of any other task: numeric inputs and a numeric response."""

import numpy as np
from jaxtyping import Float

from jaxcode.data.columns import Reading, read_either
from jaxcode.data.layout import Layout
from jaxcode.data.stimuli import refuse_codes, refuse_far, without_codes
from jaxcode.data.table import Table
from jaxcode.errors import InputError


def read(table: Table, layout: Layout) -> Reading:
    if not layout.inputs:
        raise InputError("A custom task needs the columns that it reads, named with --inputs.")
    columns = [table.column(name, "--inputs") for name in layout.inputs]
    values = []
    for column in columns:
        table.required(column)
        values += list(own := without_codes(table, [column], layout))
        refuse_far(table, [column], own, layout)
    response = np.zeros((len(layout.responses), len(table)))
    first = layout.first or "1"
    codes = ("1" if first == "0" else "0", first) if layout.rt else ()
    if (column := table.find(layout.response)) and layout.rt:
        response, other = read_either(table, [column], first, "--first", layout.declared)
        response, codes = response * 1.0, (other, first)
    elif column and not layout.out_of:
        columns = [table.column(name, "--parts") for name in layout.responses]
        response = np.stack([read_measurements(table, column, layout) for column in columns])
    response = response.T if layout.parts else response[0]
    inputs = dict(zip(layout.inputs, values, strict=True))
    missing = np.isnan(np.array(values)).any(0)
    return Reading(inputs, response, layout, np.asarray(missing), "with a missing input", codes)


def read_measurements(table: Table, column: str, layout: Layout) -> Float[np.ndarray, " trial"]:
    """Responses on a scale that the reader knows nothing about."""
    values = table.required(column)
    refuse_codes(table, [column], values[None], layout)
    return values
