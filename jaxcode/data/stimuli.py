"""Columns of stimuli: lists in a cell, codes for a missing value, and values out of place."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxcode.data import strays
from jaxcode.data.decimals import WITH_COMMA
from jaxcode.data.layout import Layout
from jaxcode.data.table import LISTED, Table
from jaxcode.errors import InputError

MOST_ITEMS = 256
Items = Float[np.ndarray, "item trial"]


def read_stimuli(table: Table, columns: Sequence[str], layout: Layout) -> Items:
    """All of a trial's stimuli at once, since a stray value shows only beside the rest."""
    stimuli = without_codes(table, columns, layout)
    if layout.period:
        return _checked_angles(table, columns, stimuli, layout.period)
    log = layout.scale == "log"
    table.refuse_any(columns, (stimuli <= 0) & log, "has no place on a log scale")
    if layout.range:
        low, high = layout.range
        reason = f"is outside the range {low:g} to {high:g}; give the fit a --range that covers it"
        table.refuse_any(columns, (stimuli < low) | (stimuli > high), reason)
    refuse_far(table, columns, stimuli, layout)
    return stimuli


def refuse_far(table: Table, columns: Sequence[str], stimuli: Items, layout: Layout) -> None:
    if layout.range or not (far := strays.far_from_the_rest(stimuli, layout.scale == "log")).any():
        return
    rest, item = stimuli[~far], int(np.argmax(far.any(1)))
    low, high, stray = np.nanmin(rest), np.nanmax(rest), stimuli[item, far[item]][0]
    rule = f">={low:.15g}" if stray < low else f"<={high:.15g}"
    # An inequality would also leave out the rows where this item is blank.
    rule = f"!={stray:.15g}" if np.isnan(stimuli[item]).any() else rule
    drop = f"leave its row out with --where '{columns[item]}{rule}', "
    reason = (
        f"lies far from the other stimuli, which run from {low:g} to {high:g}. Correct it, "
        f"{drop * (LISTED not in columns[item])}or if it is real, give a --range that covers it"
    )
    table.refuse(columns[item], far[item], reason)


def require_few(table: Table, columns: Sequence[str]) -> None:
    if len(columns) > MOST_ITEMS:
        raise InputError(f"{table.source}: {len(columns)} items is above the limit, {MOST_ITEMS}.")


def without_codes(table: Table, columns: Sequence[str], layout: Layout) -> Items:
    """Numbers, with a blank for each code of --missing that cannot be a stimulus."""
    values = np.stack([table.numbers(column) for column in columns])
    declared, circular = strays.as_numbers(layout.missing), bool(layout.period)
    values[np.isin(values, strays.codes_apart(values, declared, circular))] = np.nan
    for code in declared:
        coded = values == code
        if layout.range or circular:
            low, high = layout.range or (0, layout.period or 0)
            values[coded & (not low <= code <= high)] = np.nan
        elif code in (np.fmin.reduce(values, None), np.fmax.reduce(values, None)):
            reason = "is named by --missing, but may be a stimulus. Give the stimuli's --range"
            table.refuse_any(columns, coded, reason)
    refuse_codes(table, columns, values, layout)
    return values


def refuse_codes(
    table: Table,
    columns: Sequence[str],
    values: Items,
    layout: Layout,
    beside: Float[np.ndarray, " trial"] | None = None,
) -> None:
    low, high = layout.range or (np.inf, -np.inf)
    usual = [code for code in strays.likely_codes(values) if not low <= code <= high]
    for code in strays.codes_apart(values, usual, bool(layout.period), beside):
        reason = (
            f"looks like a code for a missing value. Name it with --missing {code:.15g}, or if it "
            "is real, give a --range that covers it"
        )
        table.refuse_any(columns, values == code, reason)


def read_angles(
    table: Table, column: str, layout: Layout, stimuli: Float[np.ndarray, " trial"]
) -> Float[np.ndarray, " trial"]:
    """Responses on a circle."""
    angles = table.numbers(column)[None]
    refuse_codes(table, [column], angles, layout, stimuli)
    return _checked_angles(table, [column], angles, layout.period or 0)[0]


def _checked_angles(table: Table, columns: Sequence[str], angles: Items, period: float) -> Items:
    reason = f"is more than two turns from 0 at a --period of {period:g}"
    table.refuse_any(columns, np.abs(angles) > 2.001 * period, reason)
    known = angles[~np.isnan(angles)]
    if period >= 90 and len(np.unique(known)) > 20 and np.abs(known).max() < 6.3:
        raise InputError(
            f"{table.source}: column '{columns[0]}' looks like radians, but --period is {period:g}."
        )
    return angles


def unlisted(table: Table, columns: Sequence[str], layout: Layout) -> tuple[Table, list[str]]:
    """A single column whose cells are lists gains a column for each place in them."""
    text = table.cells[columns[0]]
    commas = text[text.str.contains(",", regex=False)]
    separating = commas.size and (
        layout.decimal == "point" or not commas.str.fullmatch(WITH_COMMA).all()
    )
    if len(columns) > 1 or not (separating or text.str.contains(r"[\[(;|]").any()):
        return table, list(columns)
    bare = text.str.replace(r"^(c?\(|\[)\s*|[\s,;]*[\])]$", "", regex=True)
    # Beside another separator, a comma between digits belongs to a number.
    mixed = bare.str.contains(r"\d,\d") & bare.str.contains(r"\s")
    tight = "" if mixed.any() or bare.str.contains(r"[;|]").any() else "|,"
    places = bare.str.split(
        rf"\s*[;|]\s*|\s*,\s+|\s+{tight}", n=MOST_ITEMS, regex=True, expand=True
    )
    named = {f"{columns[0]}{LISTED}{number + 1}": places[number].fillna("") for number in places}
    return table.with_cells(table.cells.assign(**named)), list(named)
