"""`result.nc`: plain netCDF, with no class paths and nothing that runs when it is opened."""

import contextlib
import dataclasses
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxcode.data.history import History
from jaxcode.data.layout import Layout
from jaxcode.data.table import Table
from jaxcode.data.trials import Trials
from jaxcode.effects.formulas import parse
from jaxcode.effects.links import Link
from jaxcode.effects.predictors import Predictor, Predictors
from jaxcode.errors import InputError
from jaxcode.files import replacing
from jaxcode.models.model import Model, as_model
from jaxcode.models.recipes import from_recipe, to_recipe
from jaxcode.results.fit import Fit
from jaxcode.results.migrations import from_format_1, from_format_2
from jaxcode.results.posterior import Posterior
from jaxcode.results.predicting import GRID_ERROR, predict
from jaxcode.results.result import Result
from jaxcode.tasks.task import AbstractTask

FORMAT = 3
PLAIN = ("name", "converged", "warnings", "seed", "provenance", "chosen_orders")
KINDS: dict[str, Any] = {"fit": Fit, "posterior": Posterior}
EXTRA = {"fit": ("per_subject", "penalised"), "posterior": ("checks",)}
ARVIZ_GROUPS = ("posterior", "sample_stats", "observed_data")


def save(result: Result, path: str | os.PathLike) -> None:
    """Write a result as netCDF: whole, or else leave what was there.

    Args:
        result: A fit or a posterior. Every column of its trials is saved with it.
        path: The file.

    Example:
        >>> jc.save(fit, "result.nc")
    """
    kind, trials = next(k for k, cls in KINDS.items() if isinstance(result, cls)), result.trials
    notes = {name: getattr(result, name) for name in PLAIN + EXTRA[kind]} | {
        "model": result.model and to_recipe(result.model),
        "refinements": result.model.refinements if result.model else 0,
        "splits": result.splits,
        "formulas": [
            (each.formula.text, each.link) for each in result.predictors.formulas.values()
        ],
        "unread": trials.table.unread,
        "layout": dataclasses.asdict(trials.layout),
        "trials": {k: getattr(trials, k) for k in ("codes", "left_out", "groups", "simulated")},
    }
    by_trial = {"subject": trials.subject, "pointwise": result.pointwise}
    by_trial |= {"out_of": trials.weight} if trials.counted else {}
    response = (("row", "part")[: trials.response.ndim], trials.response)
    # Of the rows that were seen but not used, only those of these subjects are kept.
    seen, theirs = trials.history.table, trials.history.rows_of_subjects(trials.place)
    by_trial["place"] = np.cumsum(theirs)[trials.place] - 1
    unused = np.setdiff1d(np.flatnonzero(theirs), trials.place)
    groups: dict[str, Any] = {
        "/": xr.Dataset(attrs={"jaxcode_format": FORMAT, "kind": kind, "notes": json.dumps(notes)}),
        "parameters": _from_frame(result.parameters),
        "curves": _from_frame(result.curves),
        "trials": _from_frame(pd.DataFrame(by_trial)).assign(response=response),
        "inputs": xr.Dataset(
            {k: ([f"{k}_place"] * (x.ndim - 1) + ["trial"], x) for k, x in trials.inputs.items()}
        ),
        "source": _from_table(trials.table),
        "unscored": _from_table(seen[unused].without(trials.layout.responses)),
    }
    if isinstance(result, Fit):
        groups["units"] = _from_frame(result.units)
        groups["covariances"] = xr.Dataset({"value": (("level", "position"), result.covariances)})
    elif isinstance(result, Posterior):
        groups |= {name: result.tree[name].to_dataset() for name in ARVIZ_GROUPS}
    tree = xr.DataTree.from_dict(groups)
    encoding = {
        node.path: {k: _encoding(x) for k, x in node.data_vars.items()} for node in tree.subtree
    }
    # With a Dask client open, xarray would ask the cluster for a lock, which can fail.
    dask = sys.modules.get("dask")
    local = dask.config.set(scheduler=dask.get) if dask else contextlib.nullcontext()
    with local, replacing(Path(path)) as draft:
        # HDF5 does not report a full disk reliably, so Python does the writing.
        draft.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def _from_frame(frame: pd.DataFrame) -> xr.Dataset:
    arrays = {name: frame[name].to_numpy() for name in frame}
    return xr.Dataset(
        {k: ("row", x.astype(str) if x.dtype == object else x) for k, x in arrays.items()}
    )


def _from_table(table: Table) -> xr.Dataset:
    text = table.cells.to_csv(index_label=["", ""]).encode()
    return xr.Dataset({"csv": ("byte", np.frombuffer(text, np.uint8))})


def _encoding(variable: Any) -> dict[str, Any]:
    if not variable.size or variable.dtype.kind == "f":
        return {}
    return {"zlib": True, "complevel": 1} | ({"dtype": "S1"} if variable.dtype.kind == "U" else {})


def load(path: str | os.PathLike, model: Model | AbstractTask | None = None) -> Any:
    """Open a saved result, of this release or an earlier one. No code is run.

    Args:
        path: The file, or a folder with a `result.nc`.
        model: Needed to predict, if the model had parts of your own.

    Returns:
        The `Fit` or the `Posterior`.

    Example:
        >>> jc.save(fit, "result.nc")
        >>> jc.load("result.nc").label
        'efficient by prior'
    """
    path = Path(path, "result.nc") if Path(path).is_dir() else Path(path)
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        version = int(tree.attrs["jaxcode_format"])
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a whole jaxcode result: {error}") from error
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, which needs a newer jaxcode.")
    kind, notes = tree.attrs["kind"], json.loads(tree.attrs["notes"])
    if version == 1:
        from_format_1(notes, tree)
    if version <= 2:
        from_format_2(notes, tree)
    trials = _trials(tree, notes)
    fields = {name: notes[name] for name in PLAIN + EXTRA[kind]} | {
        "model": notes["model"] and from_recipe(notes["model"]).refined(notes["refinements"]),
        "predictors": _predictors(notes, trials),
        "warnings": tuple(notes["warnings"]),
        "trials": trials,
        "pointwise": tree["trials/pointwise"].to_numpy(),
        "parameters": _to_frame(tree["parameters"]),
        "curves": _to_frame(tree["curves"]),
    }
    if kind == "fit":
        fields["units"] = _to_frame(tree["units"])
        fields["covariances"] = tree["covariances/value"].to_numpy()
    else:
        fields["tree"] = xr.DataTree.from_dict({k: tree[k].to_dataset() for k in ARVIZ_GROUPS})
    result = KINDS[kind](**fields)
    return result if model is None else _with_model(result, as_model(model), notes["refinements"])


def _to_frame(node: Any) -> pd.DataFrame:
    return pd.DataFrame({name: values.to_numpy() for name, values in node.data_vars.items()})


def _cells(node: Any) -> pd.DataFrame:
    text = io.BytesIO(node["csv"].to_numpy().tobytes())
    cells = pd.read_csv(text, dtype=str, keep_default_na=False, index_col=[0, 1])
    return cells.set_axis(cells.index.set_levels(cells.index.levels[1].astype(int), level=1))


def _trials(tree: Any, notes: dict[str, Any]) -> Trials:
    cells, stored, layout = _cells(tree["source"]), notes["trials"], Layout(**notes["layout"])
    place, seen = tree["trials/place"].to_numpy(), cells
    used, first = np.unique(place, return_index=True)
    if "unscored" in tree:
        seen = pd.concat([cells.iloc[first], _cells(tree["unscored"])]).fillna("")
        seen = seen.iloc[np.argsort(np.r_[used, np.setdiff1d(np.arange(len(seen)), used)])]
    return Trials(
        Table(cells, unread=tuple(notes["unread"])),
        {name: values.to_numpy() for name, values in tree["inputs"].data_vars.items()},
        tree["trials/response"].to_numpy(),
        tree["trials/subject"].to_numpy().astype(object),
        History(Table(seen), layout),
        place,
        layout,
        tuple(stored["codes"]),
        tuple(map(tuple, stored["left_out"])),
        tuple(stored["groups"]),
        stored["simulated"],
        tree["trials/out_of"].to_numpy() if "out_of" in tree["trials"] else None,
    )


def _predictors(notes: dict[str, Any], trials: Trials) -> Predictors:
    """The stored trials settle a formula's levels, centres and knots, as they did for the fit."""
    formulas = [Predictor(parse(text), Link(*link), trials) for text, link in notes["formulas"]]
    splits = {name: tuple(columns) for name, columns in notes["splits"].items()}
    return Predictors(splits, {each.formula.target: each for each in formulas})


def _with_model(result: Result, model: Model, refinements: int) -> Result:
    joined = dataclasses.replace(result, model=model.refined(refinements - model.refinements))
    found = predict(joined)["log_likelihood"].to_numpy()
    # A result may have had a table for each trial, where its model now interpolates.
    tolerance = GRID_ERROR if joined.bind(joined.trials, 1)[0].interpolates else 1e-5
    if not np.allclose(found, result.pointwise, rtol=1e-5, atol=tolerance):
        raise InputError(
            f"This is not the model that was fitted: it gives a log-likelihood of "
            f"{found.sum():,.3f}, and the saved one is {result.log_likelihood:,.3f}."
        )
    return joined
