"""A file's columns as predictors: numbers or factors, of a trial or of each option."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from jaxcode.data import strays
from jaxcode.data.table import natural_order
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError

MOST_LEVELS = 200
OPTION = "option"
"""The factor that tells a trial's options apart, which no file needs to have."""


def sources(trials: Trials, name: str, flag: str) -> list[str]:
    """The file's columns behind a name: one, or one for each option. None is behind `OPTION`."""
    table = trials.table
    by_option = [] if table.find(name) else table.per_option(name, trials.layout.options)
    if by_option or (name == OPTION and not table.find(name)):
        return by_option
    return [table.column(name, flag)]


def belongs_to_options(trials: Trials, names: Iterable[str]) -> bool:
    return not all(map(trials.table.find, names))


def read_columns(
    trials: Trials, factors: Mapping[str, str], numbers: Mapping[str, bool], flag: str
) -> pd.DataFrame:
    """A row for each trial; if any column belongs to the options, for each option in turn.

    `factors` has the column behind each factor's name. `numbers` says of each column whether
    it is taken as it is, with no search for missing-value codes.
    """
    by_option = belongs_to_options(trials, [*factors.values(), *numbers])
    copies = len(trials.option_names) if by_option else 1
    frame = pd.DataFrame(index=trials.table.cells.index[np.tile(np.arange(len(trials)), copies)])
    for name, column in factors.items():
        labels = [trials.table.labels(source) for source in sources(trials, column, flag)]
        labels = labels or [np.repeat(np.array(trials.option_names, object), len(trials))]
        frame[name] = _factor(np.resize(np.concatenate(labels), len(frame)), column, trials)
    for name, as_is in numbers.items():
        values = [_numbers(trials, source, as_is) for source in sources(trials, name, flag)]
        frame[name] = np.resize(np.concatenate(values or [[np.nan]]), len(frame))
    return frame


def _factor(labels: np.ndarray, column: str, trials: Trials) -> pd.Categorical:
    positions, distinct = pd.factorize(labels)
    if len(distinct) > MOST_LEVELS:
        raise InputError(
            f"{trials.table.source}: column '{column}' has {len(distinct):,} different values, "
            f"too many to split a parameter by (the limit is {MOST_LEVELS})."
        )
    factor = pd.Categorical.from_codes(positions, distinct)
    return factor.reorder_categories(natural_order(distinct))


def _numbers(trials: Trials, column: str, as_is: bool) -> np.ndarray:
    table, declared = trials.table, strays.as_numbers(trials.layout.missing)
    values = table.numbers(column)
    if (blank := np.isnan(values)).any():
        reason = (
            "is blank, but the formula needs a number on every trial. Fill it in, or leave such "
            f"rows out with --where '{column}>={np.floor(np.fmin.reduce(values)):.15g}'"
        )
        table.refuse(column, blank, reason)
    codes = [] if as_is else [*declared, *strays.likely_codes(values)]
    for code in strays.codes_apart(values, codes, False):
        reason = (
            "looks like a code for a missing value, which a formula cannot use. Leave such rows "
            f"out with --where '{column}!={code:.15g}', or if it is real, write I({column})"
        )
        table.refuse(column, values == code, reason)
    return values
