"""Files that hold named values and no table: JSON, as jsPsych saves it, and MATLAB's."""

import collections
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcode.errors import InputError


def from_json(path: Path) -> pd.DataFrame:
    """A list of trials, alone or under the name 'trials'."""
    records = json.loads(path.read_bytes())
    records = records.get("trials") if isinstance(records, dict) else records
    if not (isinstance(records, list) and records and all(isinstance(x, dict) for x in records)):
        raise InputError(f"{path} holds no list of trials, each with named values.")
    return pd.DataFrame(records, dtype=object)


def from_matlab(path: Path, expected: Sequence[str]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Vectors as long as the response's, and the names of the other variables.

    A matrix `x` gives the columns `x_1`, `x_2` and so on, and a single value fills a column.
    """
    import pymatreader

    # Its warnings are of MATLAB's objects, which are listed as not read.
    with warnings.catch_warnings(action="ignore"):
        variables = list(_variables(pymatreader.read_mat(path)))
    short = collections.Counter(name[-1].casefold() for name, _ in variables)
    arrays = {
        name[-1] if short[name[-1].casefold()] == 1 else ".".join(name): x for name, x in variables
    }
    vectors = {name.casefold(): len(x) for name, x in arrays.items() if x.ndim == 1 and len(x) > 1}
    if not vectors:
        raise InputError(
            f"{path} holds no vector of trials. Save a table with writetable, or as a struct."
        )
    usual = collections.Counter(vectors.values()).most_common(1)[0][0]
    count, columns, unread = vectors.get(expected[0].casefold(), usual), {}, []
    for name, x in arrays.items():
        if x.ndim == 0 or x.shape == (count,):
            columns[name] = np.broadcast_to(x, count)
        elif x.ndim == 2 and x.shape.count(count) == 1:
            rows = x if x.shape[1] == count else x.T
            columns |= {f"{name}_{number}": row for number, row in enumerate(rows, 1)}
        else:
            unread.append(f"{path.name}: {name}, of size {'×'.join(map(str, x.shape))}")
    return pd.DataFrame(columns).convert_dtypes(), tuple(unread)


def _variables(struct: Mapping, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple, np.ndarray]]:
    for name, value in struct.items():
        if name.startswith("__"):
            continue
        if isinstance(value, Mapping):
            yield from _variables(value, (*path, name))
        elif isinstance(value, list):
            # In a cell array, [] is a blank.
            cells = [x if np.ndim(x) == 0 else str(np.ravel(x).tolist() or "") for x in value]
            yield (*path, name), np.array(cells, object)
        else:
            yield (*path, name), np.asarray(value)
