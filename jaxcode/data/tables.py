"""Tables other than trials: log evidences and tabulated priors."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcode.data.files import load_table
from jaxcode.data.table import Table
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError


def read_evidence(source: Any) -> pd.DataFrame:
    """A `subject` column, and a column of log evidences for each model."""
    table = Table(load_table(source, ["subject"]))
    column = table.column("subject", "a column of that name")
    subjects = pd.Index(table.subjects(column), name="subject")
    table.refuse(column, subjects.duplicated(), "appears twice")
    evidence = {}
    for model in table.cells.columns.drop(column):
        impossible = table.cells[model].str.casefold().isin(["-inf", "-infinity"]).to_numpy()
        evidence[model] = np.full(len(table), -np.inf)
        evidence[model][~impossible] = table[np.flatnonzero(~impossible)].required(model)
    return pd.DataFrame(evidence, subjects)


def read_prior(source: Any) -> dict[str, Any]:
    """The columns `stimulus` and `density`, and at most one more that names a condition."""
    table = Table(load_table(source, ["density"]))
    x, y = (table.column(name, "a column of that name") for name in ("stimulus", "density"))
    stimulus, density, others = (
        table.required(x),
        table.required(y),
        table.cells.columns.drop([x, y]),
    )
    table.refuse(y, density < 0, "is negative")
    if len(others) > 1:
        raise InputError(f"{table.source}: a prior has 'stimulus', 'density' and one condition.")
    labels = table.labels(others[0]) if len(others) else np.full(len(table), "")
    rows = pd.DataFrame({"label": labels, "x": stimulus, "density": density})
    table.refuse(x, rows.duplicated(["label", "x"]).to_numpy(), "appears twice")
    wide = rows.pivot(index="x", columns="label", values="density")
    wide = wide.interpolate("index", limit_area="inside").fillna(0)
    if len(wide) < 2 or not (wide.sum() > 0).all():
        raise InputError(f"{table.source}: each prior needs two stimuli and a density above 0.")
    column = others[0] if len(others) else None
    return {"stimuli": wide.index.tolist(), "densities": wide.to_dict("list"), "column": column}


def histogram_prior(trials: Trials, bins: int = 20) -> dict[str, Any]:
    """The stimuli's own histogram, with one added to each bin so that nothing is ruled out."""
    counts, edges = np.histogram(trials.stimuli, bins, trials.range)
    stimuli, density = (edges[1:] + edges[:-1]) / 2, counts + 1.0
    if not trials.layout.period:
        stimuli, density = np.r_[edges[0], stimuli, edges[-1]], np.pad(density, 1, "edge")
    return {"stimuli": stimuli.tolist(), "densities": {"": density.tolist()}, "column": None}
