"""Trials on which one set of items is compared with another, or with a criterion."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from jaxcode.data.columns import Reading, range_of, read_either, read_stimuli, read_time
from jaxcode.data.layout import Layout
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
    response, codes = _choices(table, layout)
    if table.find(layout.response):
        _check_direction(inputs, response, ~empty, table, layout)
    return Reading(inputs, response, layout, empty, "with an empty option", codes)


def item_weights(side: Float[np.ndarray, "item trial"], sums: bool = False) -> np.ndarray:
    """±1 to compare sums, and ±1/n to compare means. Works on NumPy and JAX arrays."""
    if sums:
        return side
    first, second = (side > 0) * 1.0, (side < 0) * 1.0
    return first / first.sum(0).clip(1) - second / second.sum(0).clip(1)


def difference(
    inputs: Mapping[str, np.ndarray], sums: bool = False, period: float | None = None
) -> Float[np.ndarray, " trial"]:
    """How much larger the first option really is."""
    terms = item_weights(inputs["side"], sums) * inputs["items"]
    exact = terms.sum(0) - inputs["criterion"]
    exact = exact - period * np.round(exact / period) if period else exact
    return np.where(np.abs(exact) > 1e-12 * np.abs(terms).sum(0), exact, 0)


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
    items = [read_stimuli(table, group, layout) for group in groups]
    side = np.repeat([1.0, -1.0][: len(items)], [len(each) for each in items])
    return np.concatenate(items), side[:, None]


def _labelled_items(table: Table, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    if not layout.items or not layout.labels or layout.criterion is not None:
        raise InputError("--items needs --labels and --first-label, and takes no --criterion.")
    columns = table.numbered(layout.items, "--items")
    labels = table.numbered(layout.labels, "--labels")
    if len(columns) != len(labels):
        raise InputError(f"{table.source} has {len(columns)} items but {len(labels)} labels.")
    items = read_stimuli(table, columns, layout)
    if len(items) > len(columns):
        raise InputError(f"{table.source}: lists of items go with --options, not with --labels.")
    for label, item in zip(labels, items, strict=True):
        table.refuse(label, (table.codes(label) == "") & ~np.isnan(item), "labels an item blank")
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
        table.refuse(column, ~named, reason)
        return (codes == code_of(names[0])) * 1.0, names[::-1]
    is_first, other = read_either(table, [column], layout.first, "--first", layout.declared)
    return is_first[0] * 1.0, (other, str(layout.first))


def _check_direction(
    inputs: dict[str, np.ndarray], first: np.ndarray, used: np.ndarray, table: Table, layout: Layout
) -> None:
    by_means, by_sums = (np.sign(difference(inputs, sums, layout.period)) for sums in (False, True))
    # Only trials on which means and sums agree have one right answer.
    decided = used & (by_means == by_sums) & (by_means != 0)
    truth, chosen, count = by_means[decided], 2 * first[decided] - 1, decided.sum()
    if count == 0:
        return
    # A subject who always gives one answer can be below chance without being reversed.
    against = min(-np.mean(truth * chosen), truth.mean() * chosen.mean() - np.mean(truth * chosen))
    if against * np.sqrt(count) > 3.5:
        raise InputError(
            f"{table.source}: only {np.mean(truth == chosen):.0%} of the responses in column "
            f"'{layout.response}' choose the larger option, clearly below chance. --first must "
            "name the response that means the first option is larger."
        )
