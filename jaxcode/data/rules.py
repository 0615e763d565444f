"""The rows that --where keeps, and that --score scores."""

import operator
import re

import numpy as np
from jaxtyping import Bool

from jaxcode.data.layout import Layout
from jaxcode.data.table import Table, code_of
from jaxcode.errors import InputError, listing

INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def wanted_rows(
    table: Table, layout: Layout, option: str, typed_now: bool
) -> Bool[np.ndarray, " row"]:
    """All the rules must hold, except that several values for one column are alternatives.

    A value that no row has is a slip of the hand, unless the rule was made for another file.
    """
    wanted, allowed = np.ones(len(table), bool), {}
    for rule in getattr(layout, option):
        if not (parts := re.fullmatch(r"(.+?)(!=|[<>]=?|==?)(.*)", rule)):
            raise InputError(
                f"--{option} takes COLUMN=VALUE, or the same with !=, <, <=, > or >=, not "
                f"'{rule}'. In a shell, put the rule in quotes."
            )
        column, sign, value = (
            table.column(parts[1].strip(), f"--{option}"),
            parts[2],
            parts[3].strip(),
        )
        if sign in INEQUALITIES:
            wanted &= INEQUALITIES[sign](
                table.numbers(column), _threshold(value, f"--{option} '{rule}'")
            )
            continue
        rows = _equal(table, column, value, column == table.find(layout.subject or "subject"))
        if typed_now and not rows.any():
            raise InputError(
                f"{table.source}: no row has '{value}' in column '{column}', which holds "
                f"{listing(table.cells[column].unique())}. Correct --{option}, which takes one "
                "value and may be repeated."
            )
        if sign == "!=":
            wanted &= ~rows
        else:
            allowed[column] = allowed.get(column, False) | rows
    return np.all([wanted, *allowed.values()], axis=0)


def _threshold(value: str, rule: str) -> float:
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        raise InputError(f"{rule} must end in a number, with a decimal point if any.")
    return float(value)


def _equal(table: Table, column: str, value: str, names: bool) -> Bool[np.ndarray, " row"]:
    text = table.cells[column]
    matches = [each for each in text.unique() if code_of(each) == code_of(value)]
    # '007' and '7' are one number, but two subjects.
    if value in matches and (names or value.isdigit()):
        matches = [each for each in matches if each == value or not (names or each.isdigit())]
    return text.isin(matches).to_numpy()
