"""From several rows a trial to one, with a column for each item."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxcode.data.layout import Layout
from jaxcode.data.stimuli import MOST_ITEMS
from jaxcode.data.table import Table, code_of
from jaxcode.errors import listing

Rows = Int[np.ndarray, " row"]


def join_rows(table: Table, layout: Layout) -> Table:
    """A trial keeps the number of its first row, and the columns that its rows agree on."""
    named = [table.column(name, "--trial") for name in layout.trial]
    keys = [table.cells.index.codes[0], *map(table.labels, named)]
    keys += [table.cells[x].to_numpy() for x in [table.find(layout.subject or "subject")] if x]
    trial = pd.DataFrame(dict(enumerate(keys))).groupby([*range(len(keys))], sort=False).ngroup()
    trial, first = trial.to_numpy(), np.unique(trial, return_index=True)[1]
    # Trials that were simulated or saved have one row each, and no --option column.
    if len(first) == len(table) and not (layout.option and table.find(layout.option)):
        return table
    option = _options(table, layout) if layout.option else None
    items = _item_columns(table, layout, trial, option)
    columns, varying = {}, []
    for name in table.cells.columns.difference(list(_sources(table, layout)), sort=False):
        shared, differs = _shared(table.cells[name], trial, len(first))
        if name in map(table.find, layout.responses):
            reason = (
                "differs from an earlier row of its trial. If trial numbers restart, name the "
                "block's column too, as in --trial block trial"
            )
            table.refuse(name, differs, reason)
        if not differs.any():
            columns[name] = shared
        elif option is not None and (own := _by_option(table.cells[name], trial, option, layout)):
            columns |= own
        else:
            varying.append(f"the column {name}, which varies within trials")
    cells = pd.DataFrame(columns | items, table.cells.index[first], dtype=str)
    unread = (*table.unread, *varying)
    return dataclasses.replace(table, cells=cells, unread=unread, takes_rules=False)


def _sources(table: Table, layout: Layout) -> dict[str, str]:
    """The file's columns that become items, and the names that their items go by."""
    if layout.option:
        return {
            table.column(layout.value or "", "--value"): "",
            table.column(layout.option, ""): "",
        }
    if layout.task in ("estimation", "custom"):
        return {}
    names = filter(None, [layout.items, layout.labels]) if layout.items else layout.options
    return {table.column(name, "--items" if layout.items else "--options"): name for name in names}


def _options(table: Table, layout: Layout) -> Rows:
    column = table.column(layout.option or "", "--option")
    names = [code_of(name) for name in layout.options]
    option = pd.Index(names).get_indexer(table.codes(column, layout.options))
    reason = f"is none of the options {listing(layout.options)}. Name them with --options"
    table.refuse(column, option < 0, reason)
    return option


def _item_columns(
    table: Table, layout: Layout, trial: Rows, option: Rows | None
) -> dict[str, np.ndarray]:
    group = trial if option is None else trial * len(layout.options) + option
    place, everywhere = pd.Series(group).groupby(group).cumcount().to_numpy(), trial >= 0
    reason = f"has more rows than the limit of {MOST_ITEMS} items. Name all its --trial columns"
    table.refuse(table.column(layout.trial[-1], ""), place >= MOST_ITEMS, reason)
    parts = [(name, column, everywhere) for column, name in _sources(table, layout).items()]
    if option is not None:
        parts = [(name, parts[0][1], option == k) for k, name in enumerate(layout.options)]
    # A cell that is no number is named here, where its own row is still known.
    for column in {column for name, column, _ in parts if name != layout.labels}:
        table.numbers(column)
    items = {}
    for name, column, rows in parts:
        cells = np.full((place[rows].max(initial=0) + 1, trial.max() + 1), "", object)
        cells[place[rows], trial[rows]] = table.cells[column].to_numpy()[rows]
        items |= {f"{name}_{number}": each for number, each in enumerate(cells, 1)}
    return items


def _shared(cells: pd.Series, group: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's first cell that is not blank, and the rows that hold another."""
    codes, texts = pd.factorize(cells)
    filled, first = (cells != "").to_numpy(), np.full(count, len(texts))
    known, earliest = np.unique(group[filled], return_index=True)
    first[known] = codes[filled][earliest]
    return np.append(texts.to_numpy(object), "")[first], filled & (codes != first[group])


def _by_option(
    cells: pd.Series, trial: Rows, option: Rows, layout: Layout
) -> dict[str, np.ndarray]:
    """A column that an option's rows agree on, such as its contrast."""
    count = len(layout.options)
    shared, differs = _shared(cells, trial * count + option, (trial.max() + 1) * count)
    own = {f"{name}_{cells.name}": shared[k::count] for k, name in enumerate(layout.options)}
    return {} if differs.any() else own
