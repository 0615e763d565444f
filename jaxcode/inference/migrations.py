"""Older formats of `result.nc`, brought up to date so that they score their trials as before."""

from typing import Any

import xarray as xr

Notes = dict[str, Any]


def from_format_1(notes: Notes, tree: xr.DataTree) -> Notes:
    """What format 1 left to defaults that have since changed is spelt out."""
    layout, recipe, settings = notes["layout"], notes["model"], {}
    if layout["task"] == "estimation":
        layout |= {"resolution": layout["resolution"] or 0}
        settings = {"binning": "quadrature", "wild_share": 0.0}
    if layout["task"] in ("search", "trace"):
        times = recipe["settings"].get("times", [1]) if recipe else tree["inputs/time"].to_numpy()
        if max(times) > 60:
            layout["time_unit"] = settings["time_unit"] = "ms"
    if recipe and recipe["name"] in ("bayesian", "weber", "flat", "free", "search", "trace"):
        recipe["settings"] |= settings
    return {"chosen_orders": [], "unread": []} | notes
