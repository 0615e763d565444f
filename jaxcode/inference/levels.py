"""Which value each parameter takes on each trial: a table of levels and an index into it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcode.data.table import natural_order
from jaxcode.data.trials import Trials, join_labels
from jaxcode.errors import InputError, listing
from jaxcode.parameters import Parameter, parameters_of
from jaxcode.tasks.task import AbstractTask

MOST_CONDITIONS = 200
MOST_PARAMETERS = 1000
KEY = ["name", "subject", "condition"]

By = str | Sequence[str] | Mapping[str, Sequence[str]] | None
Splits = dict[str, tuple[str, ...]]


def resolve_splits(task: AbstractTask, trials: Trials, by: By) -> Splits:
    """The columns that split each parameter, from rules such as 'prior' and 'noise:prior'."""
    if isinstance(by, Mapping):
        by = [
            f"{name}:{c}" for name, cs in by.items() for c in ([cs] if isinstance(cs, str) else cs)
        ]
    free = {p.name: p.usual for p in parameters_of(task) if p.free.any()}
    splits: Splits = {}
    for rule in [by] if isinstance(by, str) else by or ():
        name, _, column = ("", "", rule) if trials.table.find(rule) else rule.rpartition(":")
        if name and name not in free:
            raise InputError(f"'{name}' cannot be split. The free parameters are {listing(free)}.")
        for each in [name] if name else [name for name, usual in free.items() if usual]:
            splits[each] = tuple(dict.fromkeys([*splits.get(each, ()), column]))
    return splits


@dataclasses.dataclass(frozen=True)
class Levels:
    """A cell is the trials that share every parameter value; a unit is the cells fitted together.

    `table` has a row for each free level, and `index` gives each cell's row for each slot of the
    model, or -1 where the slot keeps its value in `base`.
    """

    table: pd.DataFrame
    cells: pd.DataFrame
    index: Int[np.ndarray, "cell slot"]
    base: Float[np.ndarray, " slot"]
    cell_of_trial: Int[np.ndarray, " trial"]

    @property
    def n_units(self) -> int:
        return int(self.cells["unit"].iloc[-1]) + 1

    @property
    def unit_of_trial(self) -> Int[np.ndarray, " trial"]:
        return self.cells["unit"].to_numpy()[self.cell_of_trial]

    @property
    def condition_of_trial(self) -> np.ndarray:
        return self.cells["condition"].to_numpy(object)[self.cell_of_trial]

    @property
    def charges(self) -> Float[np.ndarray, " unit"]:
        """BIC charges each parameter the log of the number of trials that it affects."""
        return np.bincount(self.table["unit"], np.log(self.table["n_trials"]), self.n_units)

    def gather(self, slots: Any) -> Float[np.ndarray, " level"]:
        """Each level's value, from values by cell and slot."""
        return np.asarray(slots)[self.table["cell"], self.table["slot"]]

    def spread(self, values: Any, otherwise: Any) -> np.ndarray:
        """A value for each level, laid out by cell and slot."""
        return np.where(self.index >= 0, np.append(np.asarray(values), 0)[self.index], otherwise)

    def values_from(self, estimates: pd.DataFrame) -> Float[np.ndarray, "cell slot"]:
        values = self.table[KEY].merge(estimates[[*KEY, "estimate"]], how="left")["estimate"]
        self.require_known(values.notna().to_numpy())
        return self.spread(values, self.base)

    def require_known(self, known: np.ndarray, by_subject: bool = True) -> None:
        if known.all():
            return
        name, subject, condition = self.table[KEY].iloc[int(np.argmin(known))]
        where = [f"subject '{subject}'"] * bool(subject and by_subject)
        where += [f"'{condition}'"] * bool(condition)
        raise InputError(
            f"There is no estimate of '{name}' for {' in '.join(where) or 'the group'}, which the "
            "fitted trials did not include. Leave those trials out with --where."
        )


def find_levels(task: AbstractTask, trials: Trials, splits: Splits, per_subject: bool) -> Levels:
    parameters = parameters_of(task)
    sources = [{c: _source(trials, c, p) for c in splits.get(p.name, ())} for p in parameters]
    named = [*trials.groups, *(column for each in sources for column in each.values() if column)]
    columns = list(dict.fromkeys(named))
    labels = {column: _labels(trials, column) for column in columns}
    units = trials.subject_index if per_subject else np.zeros(len(trials), int)
    keys = pd.DataFrame(dict(enumerate([units, *(each.codes for each in labels.values())])))
    cell_of_trial = keys.groupby(list(keys.columns)).ngroup().to_numpy()
    _, first, counts = np.unique(cell_of_trial, return_index=True, return_counts=True)
    of_cell = {column: np.asarray(each[first], object) for column, each in labels.items()}
    cells = pd.DataFrame(
        {
            "unit": units[first],
            "subject": trials.subject[first] if per_subject else "",
            "condition": join_labels(of_cell, len(first)),
            "n_trials": counts,
        }
    )

    names, conditions, slots = [], [], []
    for p, source in zip(parameters, sources, strict=True):
        place = np.full(len(cells), trials.option_names[p.option or 0], object)
        own = {name: of_cell[column] if column else place for name, column in source.items()}
        names += p.labels
        conditions += [join_labels(own, len(cells))] * len(p.labels)
        slots += list(np.ravel(p.free))
    free = np.flatnonzero(slots)
    cell, slot = np.repeat(np.arange(len(cells)), len(free)), np.tile(free, len(cells))
    uses = cells.iloc[cell].assign(
        cell=cell,
        slot=slot,
        name=np.array(names, object)[slot],
        condition=np.array(conditions)[slot, cell],
    )
    index = np.full((len(cells), len(slots)), -1)
    index[cell, slot] = uses["level"] = uses.groupby(KEY, sort=False).ngroup().to_numpy()
    table = uses.drop_duplicates("level")[[*KEY, "unit", "cell", "slot"]].reset_index(drop=True)
    once = uses.drop_duplicates(["level", "cell"])
    table["n_trials"] = np.bincount(once["level"], once["n_trials"]).astype(int)
    smoothing = np.concatenate([[p.smoothing] * len(p.labels) for p in parameters])
    table["smoothing"] = smoothing[table["slot"]]
    table["position"] = table.groupby("unit").cumcount()
    if len(table) and table["position"].max() >= MOST_PARAMETERS:
        raise InputError(
            f"Splitting by {listing(columns)} gives more than {MOST_PARAMETERS:,} parameters to "
            "fit together. Split by fewer columns, or fit each subject with --per-subject."
        )
    base = np.concatenate([np.ravel(p.value) for p in parameters])
    return Levels(table, cells, index, base, cell_of_trial)


def _source(trials: Trials, name: str, parameter: Parameter) -> str | None:
    """The column that holds a parameter's level, or None where that is the option's place."""
    if trials.table.find(name):
        return name
    own = trials.table.per_option(name, trials.layout.options)
    if not own and name != "option":
        return trials.table.column(name, "--by")
    if parameter.option is None:
        raise InputError(
            f"'{name}' belongs to an option, but this model's '{parameter.name}' belongs to the "
            "whole trial. Name a parameter of the 'bayesian' model, as in --by precision:option."
        )
    return own[parameter.option] if own else None


def _labels(trials: Trials, column: str) -> pd.Categorical:
    positions, distinct = pd.factorize(trials.condition(column))
    if len(distinct) > MOST_CONDITIONS:
        raise InputError(
            f"{trials.table.source}: column '{column}' has {len(distinct):,} different values, "
            f"too many to split a parameter by (the limit is {MOST_CONDITIONS})."
        )
    return pd.Categorical.from_codes(positions, distinct).reorder_categories(
        natural_order(distinct)
    )


def level_names(table: pd.DataFrame) -> list[str]:
    pairs = zip(table["name"], table["condition"], strict=True)
    return [f"{name} ({condition})" if condition else name for name, condition in pairs]


def group_rows(group: pd.DataFrame, table: pd.DataFrame) -> Int[np.ndarray, " level"]:
    """For each level of `table`, the row of `group` with the same name and condition."""
    return pd.Index(level_names(group)).get_indexer(level_names(table))
