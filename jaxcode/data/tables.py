"""Tables other than trials: log evidences and tabulated priors."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxcode.data.decimals import Decimal
from jaxcode.data.files import load_table
from jaxcode.data.trials import Trials
from jaxcode.errors import InputError, listing

FACTORS = {"log-evidence": 1.0, "bic": -0.5, "aic": -0.5}
COST = r"(?<![a-z])(bic|aicc?|dic|waic|looic|deviance|nll)(?![a-z])"
NO_MODEL = r"age([ _].*)?|sex|gender|group|session|iq|id|n|(n_?)?trials|accuracy|best|total|mean"


def read_evidence(
    source: Any,
    models: Sequence[str] = (),
    holds: Literal["log-evidence", "bic", "aic"] | None = None,
    decimal: Decimal | None = None,
) -> pd.DataFrame:
    """Read a table for `select`.

    Args:
        source: A file or a data frame, with the column `subject` and one for each model.
        models: The models' columns. By default all the others.
        holds: What they hold. Of 'bic' or 'aic', the log evidence is minus half.
        decimal: 'point' or 'comma'. By default what the file shows.

    Returns:
        Log evidences, by subject and model.

    Example:
        >>> frame = pd.DataFrame({"subject": [1, 2], "a": [210, 190], "b": [205, 199]})
        >>> evidence = jc.read_evidence(frame, holds="bic")
    """
    if holds not in (None, *FACTORS):
        raise InputError(f"--holds is one of {listing(FACTORS)}, not '{holds}'.")
    table = load_table(source, ["subject"], decimal)
    column = table.column("subject", "a column of that name")
    subjects = pd.Index(table.subjects(column), name="subject")
    table.refuse(column, subjects.duplicated(), "appears twice")
    named = [table.column(name, "--models") for name in models]
    factor, evidence = FACTORS[holds or "log-evidence"], {}
    worst = ["-inf", "-infinity"] if factor > 0 else ["inf", "infinity"]
    for model in named or table.cells.columns.drop(column):
        impossible = table.cells[model].str.casefold().isin(worst).to_numpy()
        possible = table[np.flatnonzero(~impossible)]
        blank = (possible.cells[model] == "").all()
        if not (named or blank or possible.holds_numbers([model])):
            raise InputError(
                f"{table.source}: column '{model}' holds no log evidences. Name the models' "
                "columns with --models."
            )
        evidence[model] = np.full(len(table), -np.inf)
        evidence[model][~impossible] = factor * possible.required(model)
    frame = pd.DataFrame(evidence, subjects)
    if not named:
        _refuse_other_columns(frame, table.source)
    if not holds:
        _refuse_costs(frame, table.source)
    return frame


def _refuse_other_columns(evidence: pd.DataFrame, source: str) -> None:
    """Models' evidences for the same subjects are of like size, so none leads by half of it."""
    finite = evidence.where(np.isfinite(evidence))
    ranked = finite[finite.median().sort_values(ascending=False).index]
    odd = [name for name in evidence.columns if re.fullmatch(NO_MODEL, name, re.IGNORECASE)]
    for count in range(1, len(ranked.columns) - 1):
        low, high = ranked.iloc[:, :count].min().min(), ranked.iloc[:, count:].max().max()
        if low - high > finite.abs().median().max() / 2 or low > 0 > high:
            odd += list(ranked.columns[:count])
    if odd:
        raise InputError(
            f"{source}: {listing(dict.fromkeys(odd))} does not look like the evidence of a model "
            "beside the other columns. Name the models' columns with --models."
        )


def _refuse_costs(evidence: pd.DataFrame, source: str) -> None:
    named = any(re.search(COST, name, re.IGNORECASE) for name in evidence.columns)
    if named or (evidence.size and (evidence >= 0).all(axis=None)):
        raise InputError(
            f"{source} may hold scores of which the lower is the better, since "
            f"{'its columns are named so' if named else 'none is negative'}. Say what it holds: "
            "--holds bic, --holds aic or --holds log-evidence."
        )


def read_prior(source: Any) -> dict[str, Any]:
    """Read a tabulated prior.

    Args:
        source: A file or a data frame with `stimulus`, `density`, and at most one more column,
            which names a condition.

    Returns:
        The value of an exact observer's `prior` setting.

    Example:
        >>> prior = jc.read_prior(pd.DataFrame({"stimulus": [0, 100], "density": [1, 3]}))
        >>> model = jc.models.bayesian((0, 100, "linear"), prior=prior)
    """
    table = load_table(source, ["density"])
    x, y = (table.column(name, "a column of that name") for name in ("stimulus", "density"))
    stimulus = table.required(x)
    density = table.required(y)
    others = table.cells.columns.drop([x, y])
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
