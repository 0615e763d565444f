"""Displays of items and a target: the trials of the search and trace tasks."""

import dataclasses
import re

import numpy as np
import pandas as pd

from jaxcode.data.columns import Reading, read_either, read_time, read_times
from jaxcode.data.custom import read_measurements
from jaxcode.data.layout import Layout
from jaxcode.data.stimuli import read_stimuli, require_few, unlisted, without_codes
from jaxcode.data.strays import as_numbers, likely_codes
from jaxcode.data.table import Table, code_of
from jaxcode.errors import InputError, listing

EMPTY = "with no item or no target"
Inputs = dict[str, np.ndarray]


def answers_of(layout: Layout) -> str:
    if layout.present is not None:
        return "present or absent"
    return "item" if layout.absent is None else "item or absent"


def read_search(table: Table, layout: Layout) -> Reading:
    layout = dataclasses.replace(layout, present=layout.present or layout.first)
    inputs, places, layout = _display(table, layout)
    inputs["time"] = read_time(table, layout)
    column, empty = table.find(layout.response), inputs["shown"].sum(0) == 0
    response = np.zeros(len(table))
    if layout.present is not None:
        other = layout.absent or ("1" if code_of(layout.present) == "0" else "0")
        if column:
            (present,), other = read_either(
                table, [column], layout.present, "--present", layout.declared
            )
            response = present * 1.0
        return Reading(inputs, response, layout, empty, EMPTY, (other, layout.present))
    codes = (*places, *([] if layout.absent is None else [layout.absent]))
    hint = ". For yes-or-no answers give --present, and for a 'none of them' answer --absent"
    response = _place(table, column, codes, inputs, hint) if column else inputs["shown"].argmax(0)
    return Reading(inputs, response * 1.0, layout, empty, EMPTY, codes)


def read_trace(table: Table, layout: Layout) -> Reading:
    inputs, places, layout = _display(table, layout)
    times = table.column(layout.time or "time", "--time")
    inputs["time"] = read_times(table, times, layout)
    recorded = _place(table, table.column(layout.recorded, "--recorded"), places, inputs, "")
    inputs["recorded"] = recorded == np.arange(len(places))[:, None]
    column = table.find(layout.response)
    response = read_measurements(table, column, layout) if column else np.zeros(len(table))
    return Reading(inputs, response, layout, inputs["shown"].sum(0) == 0, EMPTY)


def _display(table: Table, layout: Layout) -> tuple[Inputs, tuple[str, ...], Layout]:
    stem = layout.items or layout.stimulus
    if stem is None:
        raise InputError("Name the items' columns with --items, as in --items x for x1, x2, ...")
    inputs = {}
    if layout.target and not layout.period:
        similarity, columns, dimensions = _cosines(table, stem, layout.target, layout)
        layout = dataclasses.replace(layout, dimensions=dimensions)
    elif layout.period:
        columns = table.numbered(stem, "--items")
        target = table.column(layout.target or "target", "--target")
        require_few(table, columns)
        *items, target = read_stimuli(table, [*columns, target], layout)
        similarity = np.cos(2 * np.pi * (np.array(items) - target) / layout.period)
        inputs = {"items": np.nan_to_num(items), "target": np.nan_to_num(target)}
    else:
        columns = table.numbered(stem, "--items")
        if unlisted(table, columns, layout)[1] != columns:
            raise InputError(f"{table.source}: a search needs a column for each item, not lists.")
        require_few(table, columns)
        similarity = without_codes(table, columns, layout)
        reason = "is not a similarity from -1 to 1; for angles, give --target and --period"
        table.refuse_any(columns, np.abs(similarity) > 1 + 1e-9, reason)
    places = tuple(m[0] if (m := re.search(r"\d+$", column)) else "1" for column in columns)
    inputs |= {"similarity": np.nan_to_num(similarity).clip(-1, 1), "shown": ~np.isnan(similarity)}
    return inputs, places, layout


def _cosines(
    table: Table, stem: str, target: str, layout: Layout
) -> tuple[np.ndarray, list[str], int]:
    """The target is t1, t2, ..., and the first item x1_1, x1_2, ..."""

    def unit_vectors(columns: list[str]) -> np.ndarray:
        vectors = np.stack([table.numbers(column) for column in columns])
        # A code is told from a coordinate by filling its whole vector.
        for code in as_numbers(layout.missing):
            vectors[:, (vectors == code).all(0)] = np.nan
        coded = (np.isin(vectors, likely_codes(vectors)) & (np.abs(vectors) >= 99)).min(0)
        table.refuse(columns[0], coded, "looks like a code for a missing value; give --missing")
        blank, length = np.isnan(vectors), np.linalg.norm(vectors, axis=0)
        bad = (blank.any(0) & ~blank.all(0)) | (length == 0)
        table.refuse(columns[0], bad, "begins a vector that is zero or partly blank")
        return vectors / length

    goal = table.numbered(target, "--target")
    pattern = re.compile(rf"({re.escape(stem)}\d+)[_.]\d+", re.IGNORECASE)
    items = list(dict.fromkeys(m[1] for m in map(pattern.fullmatch, table.cells.columns) if m))
    items.sort(key=lambda item: int(item[len(stem) :]))
    groups = [table.numbered(f"{item}_", "--items") for item in items]
    if len(goal) < 2 or not items or any(len(group) != len(goal) for group in groups):
        raise InputError(
            f"{table.source}: angles need --period, and vectors need the columns {target}1, "
            f"{target}2, ... with as many {stem}1_1, {stem}1_2, ... for each item."
        )
    direction = unit_vectors(goal)
    return np.stack([(unit_vectors(g) * direction).sum(0) for g in groups]), items, len(goal)


def _place(table: Table, column: str, codes: tuple[str, ...], inputs: Inputs, hint: str):
    known = pd.Index([code_of(code) for code in codes])
    if known.has_duplicates:
        raise InputError(f"--absent must differ from the items' numbers, {listing(codes[:-1])}.")
    place = known.get_indexer(table.codes(column, codes))
    table.refuse(column, place < 0, f"is none of {listing(codes)}{hint}")
    shown = inputs["shown"]
    possible = np.vstack([shown | ~shown.any(0), np.ones(len(table), bool)])
    table.refuse(column, ~possible[place, np.arange(len(table))], "names an empty place")
    return place
