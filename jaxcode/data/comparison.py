"""Trials on which one set of items is compared with another, or with a criterion."""

import dataclasses

import numpy as np

from jaxcode.data.columns import Reading, range_of, read_either, read_time
from jaxcode.data.layout import Layout
from jaxcode.data.stimuli import read_stimuli, require_few, unlisted
from jaxcode.data.table import Table, code_of
from jaxcode.errors import InputError, listing


def read(table: Table, layout: Layout) -> Reading:
    """`side` is 1 for an item of the first option, -1 for one of the second, and 0 for none."""
    for option, task in {"stimulus": "estimation", "target": "search", "inputs": "custom"}.items():
        if getattr(layout, option):
            raise InputError(f"--{option} is not for comparisons. Add --task {task}.")
    items, side = _labelled_items(table, layout) if layout.items else _option_items(table, layout)
    side = np.where(np.isnan(items), 0.0, side)
    empty = (side.max(0) <= 0) | ((side.min(0) >= 0) & (layout.criterion is None))
    layout = dataclasses.replace(layout, range=range_of(items[:, ~empty], table, layout))
    inputs = {
        "items": np.where(side == 0, np.mean(layout.range or 0), items),
        "side": side,
        "criterion": np.full(len(table), layout.criterion or 0.0),
    }
    if layout.period and len(items) > 2 - (layout.criterion is not None):
        raise InputError("Circular stimuli are compared one against one.")
    if layout.time:
        names = layout.options[: 2 - (layout.criterion is not None)]
        shared = [table.find(layout.time)] * len(names)
        columns = shared if shared[0] else table.per_option(layout.time, names) or shared
        inputs["time"] = np.stack([read_time(table, layout, column) for column in columns])
    response, codes = (np.zeros(len(table)), ()) if layout.out_of else _choices(table, layout)
    return Reading(inputs, response, layout, empty, "with an empty option", codes)


def _option_items(table: Table, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    if len(layout.options) != (2 if layout.criterion is None else 1):
        raise InputError(
            "--options takes two names, or one name together with --criterion. Where labels say "
            "which option each item belongs to, give --items, --labels and --first-label."
        )
    groups = [table.numbered(name, "--options") for name in layout.options]
    columns = [column for group in groups for column in group]
    if len(set(columns)) < len(columns):
        raise InputError(f"The options {listing(layout.options)} name the same columns.")
    if unsure := table.doubts.lists & {group[0] for group in groups if len(group) == 1}:
        raise InputError(
            f"{table.source}: the commas in {listing(sorted(unsure))} may be within "
            "one number, or between items. If they are decimal marks, give --decimal comma. "
            "Otherwise write lists as [31, 55], and numbers with no thousands marks."
        )
    for number, group in enumerate(groups):
        table, groups[number] = unlisted(table, group, layout)
        require_few(table, groups[number])
    side = np.repeat([1.0, -1.0][: len(groups)], [len(group) for group in groups])
    return read_stimuli(table, [x for group in groups for x in group], layout), side[:, None]


def _labelled_items(table: Table, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    if not layout.items or not layout.labels or layout.criterion is not None:
        raise InputError("--items needs --labels and --first-label, and takes no --criterion.")
    columns = table.numbered(layout.items, "--items")
    labels = table.numbered(layout.labels, "--labels")
    if len(columns) != len(labels):
        raise InputError(f"{table.source} has {len(columns)} items but {len(labels)} labels.")
    if unlisted(table, columns, layout)[1] != columns:
        raise InputError(f"{table.source}: lists of items go with --options, not with --labels.")
    require_few(table, columns)
    items = read_stimuli(table, columns, layout)
    for label, item in zip(labels, items, strict=True):
        table.refuse(label, (table.codes(label) == "") & ~np.isnan(item), "labels an item blank")
        # The label of a blank item may be padding too.
        table = table.blanked(label, np.isnan(item))
    is_first, _ = read_either(table, labels, layout.first_label, "--first-label")
    return items, np.where(is_first, 1.0, -1.0)


def _choices(table: Table, layout: Layout) -> tuple[np.ndarray, tuple[str, ...]]:
    column, names = table.find(layout.response), layout.options
    by_name = layout.first is None and len(names) == 2 and not layout.items
    if column is None:
        first = layout.first or "1"
        other = "1" if code_of(first) == "0" else "0"
        return np.zeros(len(table)), names[::-1] if by_name else (other, first)
    codes = table.codes(column, layout.declared)
    named = (codes == code_of(names[0])) | (codes == code_of(names[-1]))
    if by_name and named.any():
        reason = f"is neither of {listing(names)}; if it marks a missed trial, use --missing"
        table.refuse(column, ~named & (codes != ""), reason)
        return (codes == code_of(names[0])) * 1.0, names[::-1]
    is_first, other = read_either(table, [column], layout.first, "--first", layout.declared)
    return is_first[0] * 1.0, (other, str(layout.first))
