"""Trials of any other task: numeric inputs and a numeric response."""

import numpy as np

from jaxcode.data.columns import Reading
from jaxcode.data.layout import Layout
from jaxcode.data.table import Table
from jaxcode.errors import InputError


def read(table: Table, layout: Layout) -> Reading:
    if not layout.inputs:
        raise InputError("A custom task needs the columns that it reads, named with --inputs.")
    inputs = {name: table.required(table.column(name, "--inputs")) for name in layout.inputs}
    column = table.find(layout.response)
    response = table.required(column) if column else np.zeros(len(table))
    return Reading(inputs, response, layout, np.zeros(len(table), bool), "")
