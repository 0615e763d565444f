"""Older formats of `result.nc`, brought up to date so that they score their trials as before."""

from typing import Any

import numpy as np
import xarray as xr

Notes = dict[str, Any]
OBSERVERS = ("bayesian", "weber", "flat", "free")


def from_format_1(notes: Notes, tree: xr.DataTree) -> None:
    """What format 1 left to defaults that have since changed is spelt out."""
    layout, recipe, settings = notes["layout"], notes["model"], {}
    if layout["task"] == "estimation":
        layout |= {"resolution": layout["resolution"] or 0}
        settings = {"binning": "quadrature", "wild_share": 0.0}
    if layout["task"] in ("search", "trace"):
        times = recipe["settings"].get("times", [1]) if recipe else tree["inputs/time"].to_numpy()
        if max(times) > 60:
            layout["time_unit"] = settings["time_unit"] = "ms"
    if recipe and recipe["name"] in (*OBSERVERS, "search", "trace"):
        recipe["settings"] |= settings
    notes |= {"chosen_orders": [], "unread": [], "formulas": []}
    parameters = tree["parameters"].to_dataset().to_dataframe().assign(term="")
    if "level" in parameters:
        _name_spreads(notes, tree, parameters)
    columns = [*parameters.columns[:3], "term", *parameters.columns[3:-1]]
    tree["parameters"] = xr.Dataset(
        {name: ("row", parameters[name].to_numpy()) for name in columns}
    )


def from_format_2(notes: Notes, tree: xr.DataTree) -> None:
    """Its grids were all even, and it kept no row but the trials."""
    tree["trials/place"] = xr.DataArray(np.arange(tree["trials"].sizes["row"]), dims="row")
    if (recipe := notes["model"]) and recipe["name"] in (*OBSERVERS, "bayesian-comparison"):
        recipe["settings"]["even"] = True


def _name_spreads(notes: Notes, tree: xr.DataTree, parameters: Any) -> None:
    """In format 1 a subject's conditions shared no deviation, so a spread is the conditions'."""
    subjects = parameters[parameters["level"] == "subject"]
    met = subjects.groupby(["name", "subject"]).size()
    within = {label.partition("[")[0] for label, _ in met.index[met > 1]}
    posterior = tree["posterior"].to_dataset()
    for number, name in enumerate(sorted(within), 1):
        term, dimension = ":".join(notes["splits"][name]), "term" + f"_{number}" * (number > 1)
        parameters.loc[(parameters["level"] == "spread") & (parameters["name"] == name), "term"] = (
            term
        )
        labels = {dimension: np.array([term], object)}
        posterior[f"{name}_spread_by_term"] = posterior[f"{name}_spread"].expand_dims(labels, -1)
    tree["posterior"] = posterior
